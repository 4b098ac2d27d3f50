"""The one use of py-rattler, as a script: it can be stopped, and takes its memory with it.

    rattler_script.py install CACHE PREFIX SPEC...
    rattler_script.py pin CACHE SPEC SUBDIR GLIBC

The channel is in ENVBUILD_CONDA_CHANNEL, since its URL may hold a secret. The Python that runs
this may have py-rattler and nothing else.
"""

import asyncio
import base64
import os
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

del sys.path[0]  # This script's folder, which has a `rattler.py` of its own.

import rattler  # noqa: E402
from rattler import networking  # noqa: E402


def connect() -> tuple[str, rattler.Client]:
    """Return the channel without its credentials, and a client that adds them to each request.

    rattler writes the channel that it is given into its cache and into the prefix.
    """
    channel = os.environ["ENVBUILD_CONDA_CHANNEL"]
    url = urlsplit(channel)
    middlewares: list[Any] = []
    if url.scheme in ("http", "https"):
        userinfo, _, host = url.netloc.rpartition("@")
        with_token = url._replace(netloc=host).geturl()
        channel = url._replace(netloc=host, path=re.sub("/t/[^/]+", "", url.path)).geturl()
        if channel != with_token:
            middlewares.append(networking.MirrorMiddleware({f"{channel}/": [f"{with_token}/"]}))
        if userinfo:
            user, _, password = userinfo.partition(":")
            login = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()

            def authorize(to: str, _path: str) -> dict[str, str] | None:
                return {"Authorization": f"Basic {login}"} if to == url.hostname else None

            middlewares.append(networking.AddHeadersMiddleware(authorize))
    # The time limit is for a whole download, so it is long.
    given = os.environ.get("UV_HTTP_TIMEOUT", "")
    seconds = int(given) if given.isdecimal() and int(given) else 60
    return channel, rattler.Client(middlewares, timeout=10 * seconds)


def gateway(cache: str, client: rattler.Client) -> rattler.Gateway:
    offline = os.environ["ENVBUILD_OFFLINE"]
    config = rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch")
    return rattler.Gateway(Path(cache, "repodata"), config, client=client)


async def install(cache: str, prefix: str, *specs: str) -> str:
    channel, client = connect()
    records = await rattler.solve(
        [channel],
        specs,
        gateway=gateway(cache, client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    packages = Path(cache, "packages")
    await rattler.install(records, prefix, packages, show_progress=False, client=client)
    return ""


async def pin(cache: str, spec: str, subdir: str, glibc: str) -> str:
    """Return a line for each package: its path in the channel, and its SHA-256."""
    channel, client = connect()
    system = {"__unix": "0", "__linux": "4.18", "__glibc": glibc}
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=gateway(cache, client),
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
