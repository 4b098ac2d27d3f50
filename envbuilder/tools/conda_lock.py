"""Running conda-lock, and reading why it failed."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from envbuilder.config.settings import Settings
from envbuilder.lockfile import conda_file
from envbuilder.tools.conda_channel import Channel
from envbuilder.tools.on_demand import python_with
from envbuilder.tools.protocols import ConflictError
from envbuilder.util import hints, process
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.files import read_text
from envbuilder.util.progress import Progress
from envbuilder.util.redaction import redact
from envbuilder.util.templating import render

# conda-lock puts a channel on conda's command line, so one with a secret goes by this name.
_ALIAS = "envbuild-channel"
_SHOWN_LINES = 12
_CONFLICT = re.compile(r"Could not solve|solver_problems|Packages?NotFound|Unsatisfiable")
# From here on, a message is conda's general advice.
_ADVICE = re.compile(r"(?m)^\s*(?:Current channels:|Elapsed:|If you run into|You will need to)")


class _LogEntry(msgspec.Struct):
    level: str
    message: str


class _Report(msgspec.Struct):
    """The JSON of a failed `create`: conda gives a message, and micromamba a log."""

    message: str | None = None
    log_history: list[_LogEntry] | None = None


def solve(
    program: Path,
    specs: Sequence[str],
    subdir: str,
    virtual_packages: Mapping[str, str],
    settings: Settings,
    variables: Mapping[str, str],
    progress: Progress,
) -> str:
    """Return a conda-lock file that holds no secret, or raise `ConflictError`."""
    channel, public = settings.conda_channel, redact(settings.conda_channel)
    private = channel != public
    with Channel(settings) as server:
        server.check_answering()
    python = python_with("conda-lock", settings, progress)
    files = {
        "environment.yml": render(
            "spec/environment.yml",
            channel=_ALIAS if private else channel,
            platform=subdir,
            specs=specs,
        ),
        "condarc.yml": render("spec/condarc.yml", alias=_ALIAS),
        # Left to itself, conda-lock assumes CUDA 11.4 and downloads a name mapping.
        "virtual.yml": render(
            "spec/virtual-packages.yml", platform=subdir, packages=virtual_packages
        ),
        "names.json": "{}",
    }
    with Root.temporary() as temporary:
        folder = temporary.folder
        for file, text in files.items():
            temporary.write_text(file, text)
        alias = {"CONDARC": str(folder / "condarc.yml"), "ENVBUILD_CONDA_CHANNEL": channel}
        # Its output is not passed on: on a failure it repeats conda's, with every credential.
        result = process.run(
            [
                *(python, "-m", "conda_lock", "lock", "--file=environment.yml"),
                *("--virtual-package-spec=virtual.yml", f"--conda={program}"),
                f"--pypi_to_conda_lookup_file=file://{folder / 'names.json'}",
            ],
            # What it leaves when it is stopped goes with this folder.
            env={**variables, **(alias if private else {}), "TMPDIR": str(folder)},
            cwd=folder,
        )
        if not result.ok:
            raise _failure(result, subdir, settings)
        text = read_text(folder / "conda-lock.yml")
    return redact(conda_file.with_channel(text, public) if private else text)


def _failure(
    result: process.Result, subdir: str, settings: Settings
) -> InstallError | ConflictError:
    if settings.offline and not settings.conda_channel.startswith("file:"):
        return InstallError(
            "The conda packages cannot be resolved offline.", "Drop --offline, or use a lock."
        )
    # conda-lock quotes conda's two streams, and then ends in a traceback.
    output = result.stderr.partition("\nTraceback")[0]
    before, _, stderr = output.partition("    STDERR:\n")
    stdout = before.partition("    STDOUT:\n")[2]
    said = _cleaned(_reported_error(stdout) or stderr or result.tail(1), settings)
    if _CONFLICT.search(output):
        with Channel(settings) as server:
            server.check_platform(subdir)
        return ConflictError(said)
    hint = hints.for_disk(said) or hints.for_channel(said)
    return InstallError(f"conda-lock failed:\n{shortened(said)}", hint)


def _reported_error(stdout: str) -> str | None:
    """Return the error in the JSON of `conda create`: conda's message, or micromamba's first."""
    try:
        document, _ = json.JSONDecoder().raw_decode(stdout, stdout.index("{"))
        report = msgspec.convert(document, _Report)
    except ValueError:
        return None
    for entry in report.log_history or ():
        if entry.level in ("error", "critical"):
            return entry.message
    return report.message


def _cleaned(message: str, settings: Settings) -> str:
    """Return conda's message without its secrets and its general advice."""
    # conda decodes the password, after which no pattern can tell where it ends.
    if userinfo := urlsplit(settings.conda_channel).netloc.rpartition("@")[0]:
        message = message.replace(f"{unquote(userinfo)}@", "")
    return redact(_ADVICE.split(message)[0].replace(_ALIAS, settings.conda_channel))


def shortened(message: object) -> str:
    """Return the first and last lines of what the solver said."""
    lines = [line.rstrip() for line in str(message).splitlines() if line.strip()]
    if len(lines) > _SHOWN_LINES:
        lines = [*lines[: _SHOWN_LINES - 4], "...", *lines[-3:]]
    return "\n".join(line[:300] for line in lines)
