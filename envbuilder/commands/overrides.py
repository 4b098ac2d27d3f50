"""Reading `--torch`, `--variant`, `--python` and `--as-of`."""

import re
from datetime import date
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envbuilder.catalog.catalog import Catalog
from envbuilder.catalog.model import VARIANT
from envbuilder.util.errors import InputError, did_you_mean


def parse_torch(text: str | None) -> tuple[SpecifierSet | None, str | None]:
    """Return the versions, and the variant if a label such as `+cu118` names one."""
    if text is None:
        return None, None
    versions, _, label = re.sub(r"(?i)^(py)?torch|\s", "", text.strip()).partition("+")
    if re.fullmatch(r"=?v?\d+(\.\d+)?", versions):
        versions = f"=={versions.lstrip('=v')}.*"
    elif re.match(r"=?v?\d", versions):
        versions = f"=={versions.lstrip('=v')}"
    try:
        wanted = SpecifierSet("" if versions == "latest" else versions)
        wanted.is_unsatisfiable()  # The numbers are not read until they are compared.
    except ValueError:
        raise InputError(
            f"--torch cannot be {text!r}.",
            "Give a version (2.6.0), a series (2.6) or a range ('<2.7').",
        ) from None
    return wanted, label or None


def parse_variant(text: str | None, catalog: Catalog) -> str | None:
    if text is None:
        return None
    variant = re.sub(r"^(?:cuda|cu)?-?(\d+)\.?(\d)$", r"cu\1\2", text.strip().lower().lstrip("+"))
    known = dict.fromkeys(build.variant for build in reversed(catalog.builds))
    if variant not in known:
        refresh = (
            " `envbuild catalog refresh` finds new ones." if VARIANT.fullmatch(variant) else ""
        )
        raise InputError(
            f"The catalog has no variant {text!r}.",
            did_you_mean(variant, known, "Variants look like cpu, cu126, rocm7.2 and xpu.")
            + refresh,
        )
    return variant


def python_minor(text: str) -> str | None:
    """Return `3.11` for any way of writing that version, and None for what must be a path."""
    match = re.fullmatch(r"(?i)(?:c?python|py|cp)?3\.?(\d{1,2})(?:\.\d+)?", text.strip(), re.ASCII)
    return f"3.{int(match[1])}" if match else None


def parse_as_of(text: str | None, folder: Path | None) -> date | None:
    if text is None:
        return None
    if text.lower() != "commit":
        try:
            return date.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"--as-of cannot be {text!r}.", "Give a date such as 2021-03-10, or `commit`."
            ) from None
    if folder is None:
        raise InputError("--as-of commit needs a checkout.", "Add --clone, or give a date.")
    from envbuilder.tools.git import last_commit_date

    return last_commit_date(folder)
