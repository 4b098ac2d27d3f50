"""envbuild from Python. docs/api.md describes it; no other module is public.

Each function takes its command's flags as keywords, and returns what the command prints with
`--json`. None of them prints or prompts.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from envbuilder.commands import create as creation
from envbuilder.commands import verify as verification
from envbuilder.commands.context import Context
from envbuilder.commands.options import description, request
from envbuilder.commands.plan import show_plan
from envbuilder.machine.file import machine_to_json
from envbuilder.util.errors import EnvbuildError, InputError, InstallError, NoFitError
from envbuilder.util.hints import as_install_errors
from envbuilder.util.progress import Progress
from envbuilder.verify.runner import TIME_LIMIT

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

__all__ = [
    "EnvbuildError",
    "InputError",
    "InstallError",
    "MachineOptions",
    "NoFitError",
    "Options",
    "Progress",
    "create",
    "detect",
    "plan",
    "verify",
]

_Path = str | os.PathLike[str]
_REPEATABLE = ("gpu", "instance", "machine", "target", "extra", "group", "packages", "extension")
_PATHS = ("machine", "file", "lock")
_SWITCHES = ("install_project", "clone", "relax", "force", "offline", "locked")


class MachineOptions(TypedDict, total=False):
    """These describe a machine, in place of the one that is detected."""

    gpu: str | Sequence[str]
    instance: str | Sequence[str]
    machine: _Path | Sequence[_Path]
    target: str | Sequence[str]
    driver: str
    platform: str
    glibc: str


class Options(MachineOptions, total=False):
    """`packages` is `--with`, and `locked=False` is `--no-lock`."""

    file: _Path
    extra: str | Sequence[str]
    group: str | Sequence[str]
    packages: str | Sequence[str]
    extension: str | Sequence[str]
    install_project: bool
    clone: bool
    ref: str
    torch: str
    variant: str
    python: _Path
    as_of: str
    relax: bool
    force: bool
    backend: Literal["venv", "conda"]
    installer: Literal["uv", "pip"]
    torch_index: str
    index_url: str
    conda_channel: str
    offline: bool
    lock: _Path
    locked: bool


@as_install_errors()
def detect() -> dict[str, Any]:
    """This machine. Saved as JSON, it is a machine file."""
    return machine_to_json(Context.load({}, Progress()).here)


@as_install_errors()
def plan(
    project: _Path = ".",
    *,
    explain: bool = False,
    resolve: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """The torch build and Python that `create` would choose, and why."""
    wanted = request(_given(options, Options) | {"project": _expanded(project)})
    return show_plan(wanted, progress or Progress(), explain=explain, resolve=resolve)[1]


@as_install_errors()
def create(
    project: _Path = ".",
    *,
    prefix: _Path | None = None,
    name: str | None = None,
    rebuild: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Build and verify an environment. A failed verification is a verdict, not an exception."""
    wanted = request(_given(options, Options) | {"project": _expanded(project)})
    place = Path(_expanded(prefix)) if prefix else None
    return creation.create(wanted, progress or Progress(), place, name, rebuild=rebuild).to_json()


@as_install_errors()
def verify(
    environment: _Path | None = None,
    *,
    time_limit: float = TIME_LIMIT,
    progress: Progress | None = None,
    **options: Unpack[MachineOptions],
) -> dict[str, Any]:
    """Verify any environment, given its folder or its Python."""
    if not time_limit >= 1:
        raise InputError(f"time_limit cannot be {time_limit}.", "Give at least 1 second.")
    machine = description(_given(options, MachineOptions))
    context = Context.load({}, progress or Progress(), Path.cwd())
    place = Path(_expanded(environment)) if environment else None
    return verification.verify(context, place, machine, time_limit)


def _given(options: Mapping[str, Any], known: type) -> dict[str, Any]:
    """As the command line would hand them over."""
    given: dict[str, Any] = {}
    for name, value in options.items():
        if name not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name in _REPEATABLE:
            several = isinstance(value, list | tuple | set | frozenset)
            given[name] = tuple(_checked(name, one) for one in (value if several else [value]))
        else:
            given[name] = _checked(name, value)
    return given


def _checked(name: str, value: object) -> bool | str | Path:
    """Nothing is converted, since the number 2.10 would become torch 2.1."""
    if name in _SWITCHES and isinstance(value, bool):
        return value
    if name not in _SWITCHES and isinstance(value, str | os.PathLike):
        return Path(_expanded(value)) if name in _PATHS else _expanded(value)
    kind = "True or False" if name in _SWITCHES else "a path" if name in _PATHS else "a string"
    raise TypeError(f"{name} must be {kind}, not {value!r}")


def _expanded(text: _Path) -> str:
    return os.path.expanduser(text)  # noqa: PTH111 - leaves an unknown ~user be
