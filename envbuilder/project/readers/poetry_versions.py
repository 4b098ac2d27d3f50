"""Poetry's version constraints, put into PEP 440."""

import re

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.project.draft import Line, bad_line, check_length, quoted
from envbuilder.project.versions import CLAUSE, ceiling

_WILDCARD = re.compile(r"(\.?\*|\.[xX])+$")


def alternatives(line: Line) -> tuple[SpecifierSet, ...]:
    """Return the constraint's alternatives, which `||` separates. Most have only one."""
    check_length(line.text, line.origin)
    try:
        return tuple(_alternative(text.strip()) for text in re.split(r"\|\|?", line.text))
    except ValueError:
        raise bad_line(line.origin, f"{quoted(line.text)} is not a version constraint") from None


def span(choices: tuple[SpecifierSet, ...]) -> SpecifierSet:
    """Return the range from the lowest version that any alternative admits to the highest."""
    from poetry.core.constraints.version import parse_constraint  # Only Poetry's projects pay.

    text = " || ".join(str(choice).replace("===", "==") or "*" for choice in choices)
    ranges = parse_constraint(text).flatten()
    if not ranges:
        return choices[-1]
    lowest, highest = ranges[0], ranges[-1]
    clauses = []
    if lowest.min is not None:
        operator = ">=" if lowest.include_min else ">"
        clauses.append(operator + Version(lowest.min.text).public.removesuffix(".dev0"))
    if highest.max is not None:
        operator = "<=" if highest.include_max else "<"
        clauses.append(operator + Version(highest.max.text).public.removesuffix(".dev0"))
    return SpecifierSet(",".join(clauses))


def _alternative(text: str) -> SpecifierSet:
    """Keep each clause as it is written where PEP 440 has it: a lock's digest holds that text."""
    if CLAUSE.sub("", text):
        raise ValueError(text)
    clauses = []
    for operator, written in CLAUSE.findall(text):
        version = _WILDCARD.sub("", written)  # poetry-core no longer reads `1.2.x`.
        if not version:
            continue
        if operator in ("^", "~"):
            clauses += [f">={version}", f"<{ceiling(operator + version)}"]
        elif operator in ("", "=", "==", "!="):
            exact = version if version == written else f"{version}.*"
            clauses.append(("!=" if operator == "!=" else "==") + exact)
        else:
            clauses.append(operator + version)
    return SpecifierSet(",".join(clauses))
