"""Version constraints: other tools' syntax, and operations that `packaging` lacks."""

import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.project.draft import MAX_ENTRY_LENGTH

CLAUSE = re.compile(r"\s*(===|[<>=!~]=|[<>=^~]|)\s*v?(\d[\w.+!*]*|\*)\s*,?")
_MOST_SERIES = 50


def is_frozen(versions: SpecifierSet) -> bool:
    return any(clause.operator in ("==", "===") for clause in versions)


def overlap(first: SpecifierSet, second: SpecifierSet) -> bool:
    return not (first & second).is_unsatisfiable()


def without_gaps(
    span: SpecifierSet, alternatives: Sequence[SpecifierSet], versions: Iterable[str]
) -> SpecifierSet:
    """Rule out of the span those versions, or series such as `3.9.*`, that no alternative admits.

    PEP 440 has no "or", so this is how a union is written.
    """
    for version in versions:
        release = SpecifierSet(f"=={version}")
        if overlap(span, release) and not any(overlap(one, release) for one in alternatives):
            span &= SpecifierSet(f"!={version}")
    return span


def series_between(alternatives: Sequence[SpecifierSet]) -> list[str]:
    """Return the major and minor series that can lie between the alternatives."""
    named = []
    for alternative in alternatives:
        for clause in alternative:
            if match := re.match(r"(\d{1,9})(?:\.(\d{1,9}))?", clause.version):
                named.append((int(match[1]), int(match[2] or 0)))
    named.sort()
    if not named:
        return []
    series = [f"{major}.*" for major in range(named[0][0], named[-1][0])[:_MOST_SERIES]]
    for major, highest in dict(named).items():
        series += [f"{major}.{minor}.*" for minor in range(highest)[:_MOST_SERIES]]
    return series


def translated(text: str) -> SpecifierSet | None:
    """Return a constraint of conda, or on Python, in PEP 440; None if it has no such form.

    PEP 440 has no "or", so of several alternatives the last is taken, which is the newest.
    """
    text = text.rpartition("|")[2].strip()
    if len(text) > MAX_ENTRY_LENGTH or CLAUSE.sub("", text):
        return None
    try:
        return SpecifierSet(",".join(_clause(*found) for found in CLAUSE.findall(text)))
    except ValueError:
        return None


def _clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator in ("", "=", "==", "!="):
        version = re.sub(r"(\.?\*|\.x)+$", ".*", version)
        return ("!=" if operator == "!=" else "==") + version
    version = version.rstrip(".*")
    if operator in ("^", "~"):  # People write Poetry's operators in `requires-python` too.
        return f">={version},<{ceiling(operator + version)}"
    return operator + version


def ceiling(clause: str) -> str:
    """Return the first version that a caret or a tilde rules out."""
    from poetry.core.constraints.version import parse_constraint  # Only such projects pay.

    (admitted,) = parse_constraint(clause).flatten()
    assert admitted.max is not None
    return re.sub(r"(\.0)+$", "", Version(admitted.max.text).base_version)


def to_minor_level(versions: SpecifierSet) -> SpecifierSet:
    """Return the constraint that admits each minor Python of which `versions` admits a patch."""
    clauses = []
    for clause in versions:
        match = re.match(r"(\d{1,3})\.(\d{1,3})(?:\.(\d+))?", clause.version)
        if not match:
            clauses.append("==3.*" if str(clause) == "==3" else str(clause))
            continue
        minor, following = f"{match[1]}.{match[2]}", f"{match[1]}.{int(match[2]) + 1}"
        patched = bool((match[3] or "").strip("0"))
        loosened = {
            "==": f"=={minor}.*",
            "===": f"=={minor}.*",
            "~=": f"=={minor}.*" if match[3] else f"~={minor}",
            "!=": f"!={minor}.*" if not match[3] and clause.version.endswith("*") else "",
            ">": f">={minor}",
            ">=": f">={minor}",
            "<": f"<{following if patched else minor}",
            "<=": f"<{following}",
        }
        clauses.append(loosened[clause.operator])
    return SpecifierSet(",".join(clauses))
