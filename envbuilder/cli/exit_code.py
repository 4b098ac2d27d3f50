"""The exit code of `create` and `verify`."""

from typing import Any

import click

from envbuilder.cli.output import wrap

FAILED = 5


def exit_code(report: dict[str, Any], *, require_gpu: bool) -> int:
    """Return the exit code for a verdict, and say why if --require-gpu alone makes it fail."""
    verdict = report["verdict"]
    if verdict == "failed":
        return FAILED
    if require_gpu and verdict != "gpu-verified":
        message = (
            f"--require-gpu was given, and nothing ran on a GPU: the verdict is {verdict}. "
            "`envbuild detect` shows which GPUs this machine or job can see."
        )
        click.echo(wrap(message, click.style("error: ", "red", bold=True), 2), err=True)
        return FAILED
    return 0
