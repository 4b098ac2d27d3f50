"""`envbuild detect`"""

from collections.abc import Iterator
from typing import Any

import click

from envbuilder.cli import options
from envbuilder.cli.output import Output, wrap
from envbuilder.config.request import Request


@click.command("detect")
@options.general
@click.pass_obj
def command(output: Output) -> None:
    """Show this machine. With --json, write the file that --machine reads."""
    from envbuilder.commands.context import Context
    from envbuilder.machine.file import machine_to_json

    machine = machine_to_json(Context.load(Request(), output).here)
    output.result(machine, lambda: _lines(machine))


def _lines(machine: dict[str, Any]) -> Iterator[str]:
    system = [
        f"{name} {machine[name.lower()]}" for name in ("glibc", "macOS") if machine[name.lower()]
    ]
    yield f"Platform  {', '.join([machine['platform'], *system])}"
    if machine["driver"]:
        cuda = f", CUDA {machine['driver_cuda']}" if machine["driver_cuda"] else ""
        yield f"Driver    {machine['driver']}{cuda} (from {machine['sources']['driver']})"
    for number, gpu in enumerate(machine["gpus"]):
        facts = (
            gpu["name"],
            gpu["compute_capability"] and f"compute capability {gpu['compute_capability']}",
            gpu["gfx"],
            gpu["memory_mib"] and f"{gpu['memory_mib']} MiB",
            gpu["integrated"] and "integrated",
            gpu["mig"] and "MIG",
            None if gpu["visible"] else "hidden",
        )
        yield wrap(f"{', '.join(filter(None, facts))} (from {gpu['source']})", f"GPU {number:<6}")
    if not machine["gpus"]:
        yield "GPU       none found"
    yield from (wrap(problem, "Finding   ") for problem in machine["problems"])
