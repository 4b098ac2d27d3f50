"""`envbuild cache`"""

from collections.abc import Callable, Iterator
from pathlib import Path

import click

from envbuilder.cli import options
from envbuilder.cli.output import Output, wrap


@click.group("cache", invoke_without_command=True)
@options.general
@click.pass_context
def command(context: click.Context) -> None:
    """Show or prune the downloads and bytecode that are kept."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@command.command()
@options.general
@click.pass_obj
def show(output: Output) -> None:
    """Say where the cache is, and what takes its space."""
    from envbuilder.install.cache import PARTS, Usage

    folder = _folder()
    usages = {part: Usage.of(folder / part.name) for part in PARTS}
    size, shared = sum(u.size for u in usages.values()), sum(u.shared for u in usages.values())

    def lines() -> Iterator[str]:
        yield f"Cache  {folder}"
        yield from (f"{_amount(u.size):>9}  {part.holds}" for part, u in usages.items() if u.size)
        yield wrap(
            f"{_amount(size)} in all, of which {_amount(shared)} is shared with environments. "
            "`envbuild cache prune` removes the packages that none of them uses."
            if size
            else "It is empty."
        )

    parts = [{"name": p.name, "bytes": u.size, "shared": u.shared} for p, u in usages.items()]
    document = {"schema": 1, "folder": str(folder), "bytes": size, "shared": shared, "parts": parts}
    output.result(document, lines)


@command.command()
@options.general
@click.pass_obj
def prune(output: Output) -> None:
    """Remove the packages that no environment uses."""
    from envbuilder.install import cache

    _free(output, cache.prune)


@command.command()
@options.general
@click.pass_obj
def clean(output: Output) -> None:
    """Remove everything. Environments go on working."""
    from envbuilder.install import cache

    _free(output, cache.clean)


def _free(output: Output, action: Callable[[Path], int]) -> None:
    freed = action(_folder())
    output.result({"schema": 1, "freed": freed}, lambda: iter([f"Freed {_amount(freed)}."]))


def _folder() -> Path:
    from envbuilder.config.settings import load_settings

    return load_settings().cache_dir


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
