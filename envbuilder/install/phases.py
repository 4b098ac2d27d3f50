"""Installing a lock in order: torch, then the project, then what is built against torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuilder.environment.record import FOLDER
from envbuilder.install import toolchain
from envbuilder.install.bytecode import Bytecode
from envbuilder.install.installed import SITE_PACKAGES
from envbuilder.lockfile import lock_files
from envbuilder.lockfile.model import Lock, Pin
from envbuilder.plan.model import Plan
from envbuilder.project.model import Link
from envbuilder.resolve.specs import torch_links
from envbuilder.tools.installers import Installer
from envbuilder.util.containment import Root
from envbuilder.util.progress import Progress
from envbuilder.util.templating import render
from envbuilder.util.threads import Threads

_EXACT = ("--no-deps", "--require-hashes")
_CODE, _RUNTIME = "torch-code.txt", "torch-runtime.txt"
_NOT_CODE = ("test", "tests", "docs", "examples", "benchmarks", "tools", "scripts", "csrc")


def save_lock(plan: Plan, lock: Lock, prefix: Path) -> None:
    for name, text in lock_files.render_folder(plan, lock).items():
        Root(prefix).write_text(prefix / FOLDER / "lock" / name, text)


def is_cached(plan: Plan, lock: Lock, python: Path, installer: Installer) -> bool:
    """Whether the torch phase, which is nearly all of the size, is in the cache."""
    with _written(plan, lock) as files:
        options = [*_EXACT, f"--requirement={lock_files.TORCH}"]
        return installer.is_cached(python, options, files, _links(plan, lock))


def install_lock(
    plan: Plan,
    lock: Lock,
    prefix: Path,
    installer: Installer,
    bytecode: Bytecode,
    progress: Progress,
) -> None:
    """Everything downloads at once. torch's code goes in first, and is compiled meanwhile."""
    policy, python, links = plan.inputs.catalog.policy, bytecode.python, _links(plan, lock)
    with _written(plan, lock) as files, Threads() as threads:

        def install(name: str, *options: str, variables: Mapping[str, str] | None = None) -> None:
            arguments = [*options, f"--requirement={name}"]
            installer.install(python, arguments, files, links, variables or {})

        def fetch(name: str) -> None:
            # Nothing is built yet: a source release may want to import torch.
            wheels = [*_EXACT, "--only-binary=:all:", f"--requirement={name}"]
            installer.fetch(python, wheels, files, links)

        has_runtime = (files / _RUNTIME).exists()
        runtime = [threads.start(fetch, _RUNTIME)] if has_runtime else []
        project = [threads.start(fetch, lock_files.PROJECT)]
        with progress.step(f"Installing torch {plan.build}{_amount(lock.torch)}"):
            install(_CODE, *_EXACT)
            compiling = threads.start(bytecode.restore, policy.family)
            wait(runtime)
            if has_runtime:
                install(_RUNTIME, *_EXACT)
        with progress.step(f"Installing the project's packages{_amount(lock.project)}"):
            wait(project)
            if any(pin.hashes for pin in lock.project):
                install(lock_files.PROJECT, *_EXACT, f"--constraint={lock_files.TORCH}")
            if (files / lock_files.SOURCES).exists():
                # Or uv would take a local folder's wheel from its cache, whatever has been edited.
                install(lock_files.SOURCES, "--no-deps", "--force-reinstall")
            wait([compiling])
        if not plan.extensions:
            return
        # What an extension needs is known only now, and may add to the lock but not change it.
        held = [f"{name}=={d.version}" for name, d in installed_distributions(prefix).items()]
        Root(files).write_text("held.txt", render("spec/requirements.in", requirements=held))
        variables = toolchain.build_variables(plan, prefix, files)
        # A cached wheel may have been compiled against another torch, or for another GPU.
        options = ("--no-build-isolation", "--no-cache-dir", "--constraint=held.txt")
        with progress.step(f"Building {', '.join(d.name for d in plan.extensions)}"):
            install(lock_files.EXTENSIONS, *options, variables=variables)


def extension_modules(plan: Plan, prefix: Path) -> tuple[str, ...]:
    """The modules to import to show that the extensions load: their packages and compiled parts."""
    distributions = installed_distributions(prefix)
    modules: list[str] = []
    for dependency in plan.extensions:
        distribution = distributions.get(dependency.name)
        if distribution is None:
            continue
        files = [file for file in distribution.files or () if ".." not in file.parts]
        tops = (distribution.read_text("top_level.txt") or "").split()
        tops = tops or [f.parts[0] for f in files if f.parts[1:] == ("__init__.py",)]
        compiled = [f for f in files if re.search(r"\.(cpython-.*\.so|cp3.*\.pyd)$", f.name)]
        modules += [name for name in tops if name.isidentifier() and name not in _NOT_CODE]
        modules += [file.name.partition(".")[0] for file in compiled if len(file.parts) == 1]
    return tuple(dict.fromkeys(modules))


def without_installed(lock: Lock, prefix: Path) -> Lock:
    """Leave to conda whatever it has installed, under whichever name conda knows it."""
    installed = installed_distributions(prefix)
    return replace(
        lock,
        torch=tuple(pin for pin in lock.torch if pin.name not in installed),
        project=tuple(pin for pin in lock.project if pin.name not in installed),
    )


def installed_distributions(prefix: Path) -> dict[str, metadata.Distribution]:
    found = metadata.distributions(path=list(map(str, prefix.glob(SITE_PACKAGES))))
    return {canonicalize_name(d.metadata["Name"]): d for d in found if "Name" in d.metadata}


def _links(plan: Plan, lock: Lock) -> tuple[Link, ...]:
    return plan.project.links + torch_links(plan, lock.torch_pages)


def _amount(pins: Sequence[Pin]) -> str:
    size = sum(pin.size for pin in pins)
    known = all(pin.size for pin in pins if not pin.url) and size >= 10**7
    return f" ({len(pins)} wheels, {size / 1e6:,.0f} MB)" if known else ""


@contextmanager
def _written(plan: Plan, lock: Lock) -> Iterator[Path]:
    """In a private folder, since these copies keep any credentials in their URLs."""
    with Root.temporary() as private:
        texts = lock_files.requirement_files(plan, lock, stored=False)
        is_runtime = plan.inputs.catalog.policy.is_runtime
        for name, wanted in ((_CODE, False), (_RUNTIME, True)):
            part = replace(lock, torch=tuple(p for p in lock.torch if is_runtime(p.name) == wanted))
            if text := lock_files.requirement_files(plan, part, stored=False).get(lock_files.TORCH):
                texts[name] = text
        for name, text in texts.items():
            private.write_text(name, text)
        yield private.folder
