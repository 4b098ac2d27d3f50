"""Resolving with uv."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuilder.catalog.model import MACOS, WINDOWS, numbers
from envbuilder.config.settings import Settings
from envbuilder.index import proxy_for
from envbuilder.lockfile.model import ConflictError, Pin, PythonSource, Spec, WheelPlatform
from envbuilder.plan.constraints import newest_patch
from envbuilder.project.model import Link, open_links
from envbuilder.tools import compile_files
from envbuilder.util import hints, process
from envbuilder.util.errors import InstallError
from envbuilder.util.files import local_path, parse_toml
from envbuilder.util.shapes import shaped

_GLIBC_MINORS = (17, 28, *range(31, 41))  # Those that `--python-platform` takes.
_NO_ACCESS = re.compile(r"\b40[13] (?:Unauthorized|Forbidden)|network was disabled")
_BUILDING = re.compile(r"DEBUG (?:Preparing metadata for|Building): (.+)")
_FILE = {"hashes?": {"sha256?": str}, "size?": int}
_PYLOCK = {"packages?": [{"name": str, "wheels?": [_FILE], "sdist?": _FILE, "archive?": _FILE}]}


def run_uv(
    arguments: Sequence[str | Path],
    settings: Settings,
    *,
    links: Iterable[Link] = (),
    variables: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_line: Callable[[str], None] | None = None,
) -> process.Result:
    """Addresses go through the environment, where their credentials stay out of `ps`."""
    try:
        from uv import find_uv_bin

        program = find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        raise InstallError(
            "uv is not installed beside envbuild.", "Reinstall envbuild, or use --installer pip."
        ) from error
    environment = {
        **settings.network_variables(),
        "UV_CACHE_DIR": str(settings.cache_dir / "uv"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_CONFIG": "1",
        # A project's own index goes first, and the main one supplies what it lacks.
        "UV_INDEX_STRATEGY": "unsafe-first-match",
        "UV_DEFAULT_INDEX": settings.index_url,
        "UV_INDEX": " ".join(link.url for link in open_links(links, "index")),
        "UV_FIND_LINKS": ",".join(
            link.url.replace(",", "%2C") for link in open_links(links, "find-links")
        ),
        "UV_OFFLINE": "1" if settings.offline else None,
        # Under Latin-1, Python would misreport a path with accents, and uv install to that.
        "LC_ALL": "C.UTF-8" if sys.platform == "linux" else None,
        "GIT_TERMINAL_PROMPT": "0",
        **(variables or {}),
    }
    return process.run(
        [program, "--color=never", *arguments],
        env={name: value for name, value in environment.items() if value},
        cwd=cwd,
        on_line=on_line,
    )


def index_failure(result: process.Result, settings: Settings) -> InstallError:
    if remedy := hints.for_disk(result.stderr):
        return InstallError(f"Resolving failed:\n{result.tail()}", remedy)
    if settings.offline:
        return InstallError(f"The cache lacks something:\n{result.tail()}", "Drop --offline.")
    if remedy := hints.for_git(result.stderr):
        return InstallError(f"A git repository could not be fetched:\n{result.tail()}", remedy)
    unreached = re.search(r"(?s)for url \((\S+)\).*\(Connect\)", result.stderr)
    proxy = unreached and proxy_for(unreached[1], settings)
    route = f" through the proxy {proxy}" if proxy else ""
    return InstallError(
        f"The indexes could not be read{route}:\n{result.tail()}",
        hints.for_network(result.stderr + route)
        or "Check the network, proxy, certificates and credentials, or name a mirror: --index-url.",
    )


class UvResolver:
    def __init__(
        self,
        settings: Settings,
        pythons: PythonSource,
        preferred: tuple[str, ...] = (),
        on_build: Callable[[str], None] | None = None,
    ) -> None:
        """`on_build` is told each package whose build is about to run, for its metadata."""
        self._on_build = on_build
        self._settings, self._pythons, self._preferred = settings, pythons, preferred
        self._refreshed: set[str] = set()

    def resolve(self, spec: Spec) -> list[Pin]:
        dates = [] if spec.as_of is None else [f"--exclude-newer={_end_of(spec.as_of)}"]
        dates += [f"--exclude-newer-package={n}={_end_of(day)}" for n, day in spec.later.items()]
        self._refresh_folders(spec, dates)
        wheels = [f"--only-binary={name}" for name in sorted(spec.wheels_only)]
        return compile_files.parse_pins(
            self._compile(spec, f"--output-file={compile_files.OUTPUT}", *dates, *wheels), spec
        )

    def add_hashes(self, pins: Sequence[Pin], spec: Spec) -> list[Pin]:
        """`--generate-hashes` lists every platform's files; a pylock lists the target's."""
        exact = replace(spec, requirements=tuple(pin.line() for pin in pins), constraints=())
        pylock = self._compile(exact, "--no-deps", "--format=pylock.toml")
        hashed = []
        for pin, package in zip(pins, _pylock_entries(pylock, pins), strict=True):
            files = package.get("wheels") or [
                package[k] for k in ("sdist", "archive") if k in package
            ]
            hashes = {file.get("hashes", {}).get("sha256", "") for file in files}
            hashed.append(
                replace(
                    pin,
                    hashes=tuple(sorted(hashes - {""})),
                    size=max((file.get("size", 0) for file in files), default=0),
                    has_wheel=bool(package.get("wheels") or pin.url),
                )
            )
        return hashed

    def _refresh_folders(self, spec: Spec, dates: list[str]) -> None:
        """uv keeps a folder's metadata until a packaging file changes, whatever files that reads.

        `--refresh-package` needs the folder's name and the network. `--upgrade` needs neither.
        """
        folders = {
            line
            for line in spec.requirements
            if (path := local_path(line.rpartition("@ ")[2])) and path.is_dir()
        } - self._refreshed
        if folders:
            alone = replace(spec, requirements=tuple(sorted(folders)), constraints=())
            self._compile(alone, "--no-deps", "--upgrade", *dates)
            self._refreshed |= folders

    def _watch(self, line: str) -> None:
        if self._on_build and (building := _BUILDING.match(line)):
            self._on_build(building[1])

    def _compile(self, spec: Spec, *options: str) -> str:
        target = spec.target
        interpreter = self._pythons.find(target.python)
        arguments = [
            *("pip", "compile", *compile_files.ARGUMENTS, "--no-sources", *options),
            f"--python-version={newest_patch(target.python)}",  # A bare 3.8 would mean 3.8.0.
            f"--python-platform={_platform(target)}",
            f"--python={interpreter or sys.executable}",
        ]
        # Left to itself, uv assumes a macOS too old for a current torch.
        macos = {"MACOSX_DEPLOYMENT_TARGET": target.os_version} if target.platform == MACOS else {}
        log = {"RUST_LOG": "uv_distribution::source=debug"} if self._on_build else {}
        with compile_files.spec_folder(spec, self._preferred) as folder:
            result = run_uv(
                arguments,
                self._settings,
                links=spec.links,
                variables=macos | log,
                cwd=folder,
                on_line=self._watch,
            )
        result = replace(result, stderr=re.sub(r"(?m)^DEBUG .*\n", "", result.stderr))
        if result.ok:
            return result.stdout
        said = result.stderr[max(0, result.stderr.find("error:")) :].strip()
        if hints.for_git(said):
            raise index_failure(result, self._settings)
        if built := re.search(r"Failed to (?:download and )?build `([\w.-]+)(?:==([^`]+))?", said):
            if not interpreter:  # The build may fail only because it ran on another Python.
                self._pythons.get(target.python)
                return self._compile(spec, *options)
            if "build backend" in said or "build-system" in said or "setup.py" in said:
                raise ConflictError(said, Pin(canonicalize_name(built[1]), built[2] or ""))
        elif "No solution found" in said and not _NO_ACCESS.search(said):
            raise ConflictError(re.sub(r"^.*\n\s*cause: ", "", said, count=1))
        raise index_failure(result, self._settings)


def _pylock_entries(text: str, pins: Sequence[Pin]) -> list[dict[str, Any]]:
    try:
        pylock = shaped(parse_toml(text, "uv's output"), _PYLOCK)
        packages = {package["name"]: package for package in pylock.get("packages", ())}
        shaped(packages, {pin.name: dict for pin in pins})
    except ValueError as error:
        raise InstallError(
            f"uv's list of files cannot be read: {error}.",
            "Upgrade envbuild, or use --installer pip.",
        ) from error
    return [packages[pin.name] for pin in pins]


def _end_of(day: date) -> str:
    return f"{day}T23:59:59Z"


def _platform(target: WheelPlatform) -> str:
    if target.platform in (WINDOWS, MACOS):
        return "x86_64-pc-windows-msvc" if target.platform == WINDOWS else "aarch64-apple-darwin"
    glibc = numbers(target.os_version)[1]
    minor = max((known for known in _GLIBC_MINORS if known <= glibc), default=_GLIBC_MINORS[0])
    return f"{target.platform.partition('-')[2]}-manylinux_2_{minor}"
