"""Reading the commands and flags from the command line's own help and completion."""

import re
import shlex

from tests.support.torch import envbuild


def describe_commands(*command, **options):
    """Return the arguments and flags of a command and of each one below it, by full name."""
    run = envbuild(*command, "--help", **options)
    assert run.code == 0, run.said
    name = " ".join(["envbuild", *command])
    usage = run.stdout.splitlines()[0].partition("[OPTIONS]")[2]
    flags = _flags(run.stdout)
    for flag in _repeatable(name, flags, options):
        flags[flag]["repeats"] = True

    commands = {name: {"arguments": usage.split(), "flags": flags}}
    listing = run.stdout.partition("\nCommands:\n")[2]
    for subcommand in re.findall(r"(?m)^  (\w+)", listing):
        commands |= describe_commands(*command, subcommand, **options)
    return commands


def _flags(help_text):
    flags = {}
    for row in re.findall(r"(?m)^  (-\S+(?: \S+)*)", help_text):
        words = row.replace(",", "").replace(" / ", " ").split()
        value = "" if words[-1].startswith("-") else words.pop()
        facts = {"takes_value": bool(value), "repeats": False}
        if value.startswith("["):
            facts["choices"] = value.strip("[]").split("|")
        if not words[0].startswith("--"):
            facts["short"] = words.pop(0)
        for flag in words:
            flags[flag] = dict(facts)
    return flags


def _repeatable(name, flags, options):
    """Return the flags that Tab still offers after each has been given once."""
    with_value = [flag for flag, facts in flags.items() if facts["takes_value"]]
    if not with_value:
        return []
    words = [*name.split(), *(f"{flag}=1" for flag in with_value), "--"]
    variables = {
        **options.get("env", {}),
        "_ENVBUILD_COMPLETE": "bash_complete",
        "COMP_WORDS": shlex.join(word for given in words for word in given.split("=")),
        "COMP_CWORD": str(len(words) + len(with_value) - 1),
    }
    offered = envbuild(**{**options, "env": variables}).stdout.split()
    return [flag for flag in with_value if f"plain,{flag}" in offered]
