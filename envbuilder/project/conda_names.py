"""The names that conda's packages have on PyPI."""

from functools import cache

from packaging.utils import canonicalize_name

from envbuilder.project.tables import table


def pypi_name(conda_name: str) -> str | None:
    """Return the project's name on PyPI if it is known: an equal name may be a stranger's."""
    return _pypi_names().get(canonicalize_name(conda_name))


def torch_packages() -> frozenset[str]:
    """Return the conda packages that are torch itself."""
    return frozenset(table("conda")["torch"])


@cache
def _pypi_names() -> dict[str, str]:
    known = {name: canonicalize_name(name) for name in table("conda_names")["same"]}
    known |= table("conda_names")["different"]
    return {canonicalize_name(conda): pypi for conda, pypi in known.items()}
