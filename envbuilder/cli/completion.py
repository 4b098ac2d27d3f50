"""`envbuild completion`, and the words that a shell is offered."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem, get_completion_class

from envbuilder.config.request import Request
from envbuilder.util.errors import EnvbuildError
from envbuilder.util.progress import Progress

if TYPE_CHECKING:
    from envbuilder.commands.context import Context


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete envbuild's words.

    \b
    In ~/.bashrc or ~/.zshrc:  eval "$(envbuild completion bash)"  (or zsh)
    In fish's config.fish:     envbuild completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    script = kind(context.find_root().command, {}, "envbuild", "_ENVBUILD_COMPLETE").source()
    # Or zsh would put the value of `--gpu=t4` in the place of the whole word.
    script = script.replace("    local -a response", "    compset -P '--*='\n    local -a response")
    click.echo(script.replace("compadd -U ", 'compadd -U -i "$IPREFIX" '))


def _offering(
    words: Callable[["Context"], Iterable[str]],
) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        from envbuilder.commands.context import Context

        try:
            offered = set(words(Context.load(Request(), Progress(), Path.cwd())))
        except EnvbuildError:  # The command itself will say what is wrong.
            return []
        return sorted(word for word in offered if word.lower().startswith(typed.lower()))

    return complete


def gpu_words(context: "Context") -> list[str]:
    """Return the GPUs' names without spaces, and without the brands that nobody types."""
    names = (gpu.name.lower().replace(" ", "-") for gpu in context.catalog.gpus)
    return [
        "none",
        *(re.sub(r"^(geforce|tesla|radeon|instinct)-(?=[a-z]+-?\d)", "", n) for n in names),
    ]


gpus = _offering(gpu_words)
instances = _offering(lambda context: context.catalog.instances)
variants = _offering(lambda context: (build.variant for build in context.catalog.builds))
targets = _offering(lambda context: context.settings.targets)


def projects(
    _context: click.Context, _parameter: click.Parameter, typed: str
) -> list[CompletionItem]:
    """Offer recipes when no file begins so, since a shell shows either words or files."""
    from envbuilder.project.recipes import shipped_recipes

    recipes = [
        CompletionItem(recipe.name, help=recipe.summary)
        for recipe in shipped_recipes()
        if recipe.name.startswith(typed)
    ]
    files = (path for path in Path.cwd().iterdir() if not any(path.glob(".envbuild")))
    if recipes and not any(path.name.startswith(typed) for path in files):
        return recipes
    return [CompletionItem(typed, type="file")]
