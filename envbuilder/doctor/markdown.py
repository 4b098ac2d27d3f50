"""A diagnosis as a report for a bug tracker, with nothing in it that identifies its author."""

import re
from collections.abc import Iterable, Iterator

from envbuilder import __version__
from envbuilder.doctor.diagnosis import Diagnosis
from envbuilder.util.redaction import redact

_HOME = re.compile(
    r"(?i)([/\\](?:home|users|data/home|scratch)[/\\]+)([^/\\\n\"':]{1,40}(?=[/\\])|[\w.-]+)"
)
_SECRETS = (
    r"(?i)((?:token|secret|password|passwd|api[_-]?key|access[_-]?key)\w*[\"']?\s*[=:]\s*)\S+",
    r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{12,}",
    r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|pypi-|AKIA)[\w-]{12,}",
    r"()\b[\w.+-]{1,64}@[A-Za-z][\w-]*(?:\.[\w-]+)*",
)
_RELEVANT = re.compile(r"torch|numpy|nvidia|triton|xformers|flash|opencv")


def to_markdown(diagnosis: Diagnosis, names: Iterable[str] = ()) -> str:
    """Return the report, without `names` such as the user's and the host's."""
    return anonymous("\n".join(_lines(diagnosis)), names)


def anonymous(text: str, names: Iterable[str] = ()) -> str:
    text = redact(text)
    # A name that a home folder gives away is removed wherever else it appears.
    found = {match[2] for match in _HOME.finditer(text)}
    text = _HOME.sub(r"\1USER", text)
    for pattern in _SECRETS:
        text = re.sub(pattern, r"\1***", text)
    for name in sorted({*found, *names} - {"user", "USER", "root"}, key=len, reverse=True):
        if len(name) > 2 and not _RELEVANT.fullmatch(name):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "USER", text)
    return text


def _lines(diagnosis: Diagnosis) -> Iterator[str]:
    document, evidence = diagnosis.to_json(), diagnosis.evidence
    yield f"## Diagnosis by envbuild {__version__}\n"
    yield "| Fact | Value |\n|---|---|"
    for name, value in {**document["facts"], "verdict": document["verdict"]}.items():
        shown = ", ".join(value) if isinstance(value, list) else value
        yield f"| {name} | {shown or 'unknown'} |"
    if not diagnosis.findings:
        yield "\nNo fault was recognised."
    for finding in diagnosis.findings:
        yield f"\n### {finding.cause.title}\n\n`{finding.cause.code}`, {finding.confidence}\n"
        yield from _block(finding.evidence)
        yield f"\n{finding.advice}"
        if finding.commands:
            yield ""
            yield from _block(finding.commands)
    if diagnosis.warnings:
        yield "\n### Warnings\n"
        yield from _block(diagnosis.warnings)
    if diagnosis.next_command:
        yield f"\nThe output of `{diagnosis.next_command}` would tell these causes apart."
    if packages := [str(p) for p in evidence.packages if _RELEVANT.search(p.name)]:
        yield "\n### Packages\n"
        yield from _block(dict.fromkeys(packages))


def _block(texts: Iterable[str]) -> Iterator[str]:
    """Indent the texts as a code block, which nothing inside can close."""
    return (f"    {line}" for text in texts for line in text.splitlines())
