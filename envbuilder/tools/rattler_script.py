"""The one use of py-rattler, as a script: it can be stopped, and takes its memory with it.

    rattler_script.py install CACHE SPEC PREFIX
    rattler_script.py pin CACHE SPEC SUBDIR GLIBC

The channel is in ENVBUILD_CONDA_CHANNEL, since its URL may hold a secret.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


def client() -> rattler.Client:
    """Return a client that gives up on a stall. Its limit is for a whole download, so is long."""
    given = os.environ.get("UV_HTTP_TIMEOUT", "")
    return rattler.Client(timeout=10 * (int(given) if given.isdecimal() and int(given) else 60))


def gateway(cache: str) -> rattler.Gateway:
    offline = os.environ["ENVBUILD_OFFLINE"]
    config = rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch")
    return rattler.Gateway(Path(cache, "repodata"), config, client=client())


async def install(cache: str, spec: str, prefix: str) -> str:
    records = await rattler.solve(
        [os.environ["ENVBUILD_CONDA_CHANNEL"]],
        [spec],
        gateway=gateway(cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    packages = Path(cache, "packages")
    await rattler.install(records, prefix, packages, show_progress=False, client=client())
    return ""


async def pin(cache: str, spec: str, subdir: str, glibc: str) -> str:
    """Return a line for each package: its path in the channel, and its SHA-256."""
    system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc}
    records = await rattler.solve(
        [os.environ["ENVBUILD_CONDA_CHANNEL"]],
        [spec],
        gateway=gateway(cache),
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in system.items()
        ],
    )
    lines = []
    for record in records:
        if not record.sha256:
            raise ValueError(f"the channel lists no SHA-256 for {record.file_name}")
        lines.append(f"{record.subdir}/{record.file_name} {record.sha256.hex()}\n")
    return "".join(lines)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    try:
        work = install(*arguments) if command == "install" else pin(*arguments)
        stream, text, status = sys.stdout, asyncio.run(work), 0
    except Exception as error:
        stream, text, status = sys.stderr, f"{error}\n", 1
    stream.write(text)
    stream.flush()
    os._exit(status)  # rattler's own threads can crash an interpreter that is shutting down.
