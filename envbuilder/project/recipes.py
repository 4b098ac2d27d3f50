"""Recipes: what is known about a project beyond its own files. See docs/recipes.md."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envbuilder.project.draft import Draft, bad_line, check_length, quoted
from envbuilder.project.model import Dependency, Recipe, Smoke
from envbuilder.project.readers.toml import Document
from envbuilder.project.remote import is_ref, split_remote
from envbuilder.project.requirement import parse_dependency, plain
from envbuilder.project.tables import DATA
from envbuilder.util.errors import InputError, did_you_mean
from envbuilder.util.files import check_format, read_shipped, read_text
from envbuilder.util.schema import VARIABLE_NAME

FORMAT = 1

_KEYS = {
    (): ("format", "recipe", "smoke"),
    ("recipe",): (
        *("name", "summary", "repository", "commit", "markers", "python", "requirements"),
        *("caps", "notes", "install-project", "variables"),
    ),
    ("smoke",): ("name", "code", "variables"),
}


def shipped_recipes() -> list[Recipe]:
    return [_shipped(name) for name in shipped_names()]


def shipped_names() -> list[str]:
    return sorted(path.stem for path in (DATA / "recipes").glob("*.toml"))


def recipe_named(name: str) -> Recipe | None:
    return _shipped(name.lower()) if name.lower() in shipped_names() else None


def recipe_of_checkout(folder: Path) -> Recipe | None:
    """Return the shipped recipe whose markers are all in the folder."""
    for recipe in shipped_recipes():
        if recipe.markers and all(os.path.lexists(folder / marker) for marker in recipe.markers):
            return recipe
    return None


@cache
def _shipped(name: str) -> Recipe:
    return read_recipe(DATA / "recipes" / f"{name}.toml", read_shipped)


def read_recipe(path: Path, read: Callable[[Path], str] = read_text) -> Recipe:
    document = Document(path, path.name, read)
    check_format(path, document.raw("format"), FORMAT, f"Begin the file with: format = {FORMAT}")
    _check_keys(document)
    if document.raw("recipe") is None:
        raise InputError(f"{path} has no [recipe] table.", "Add one, with a name and requirements.")
    name = document.line("recipe", "name")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name.text, re.ASCII):
        raise bad_line(name.origin, "a recipe needs a name of letters, digits, dots and dashes")
    repository, commit = document.line("recipe", "repository"), document.line("recipe", "commit")
    if repository.text and split_remote(repository.text) != (repository.text, None):
        raise bad_line(repository.origin, "repository must be a git URL, without a ref")
    if commit.text and not is_ref(commit.text):
        raise bad_line(commit.origin, f"{quoted(commit.text)} is not a commit, tag or branch")
    return Recipe(
        name=name.text,
        summary=document.line("recipe", "summary").text,
        repository=repository.text or None,
        commit=commit.text or None,
        markers=tuple(line.text for line in document.lines("recipe", "markers")),
        python=_python(document),
        requirements=_dependencies(document, "requirements", path),
        caps=_dependencies(document, "caps", path),
        notes=tuple(line.text for line in document.lines("recipe", "notes")),
        smoke=_smoke(document, name.text),
        install_project=document.get(bool, "recipe", "install-project"),
        variables=_variables(document, "recipe"),
    )


def _check_keys(document: Document) -> None:
    for table, known in _KEYS.items():
        for key in document.get(dict, *table):
            if key not in known:
                raise bad_line(
                    document.origin(*table, key),
                    f"{quoted('.'.join((*table, key)))} is not a key of a recipe",
                    did_you_mean(key, known, f"The keys here are {', '.join(known)}."),
                )


def _python(document: Document) -> SpecifierSet:
    line = document.line("recipe", "python")
    check_length(line.text, line.origin)
    try:
        return SpecifierSet(line.text)
    except InvalidSpecifier:
        cause = f"{quoted(line.text)} is not a version constraint"
        raise bad_line(line.origin, cause, 'Write it like ">=3.9" or "==3.10.*".') from None


def _dependencies(document: Document, key: str, path: Path) -> tuple[Dependency, ...]:
    draft = Draft(path.absolute().parent)
    lines = document.lines("recipe", key)
    dependencies = tuple(parse_dependency(plain(line.text), line, draft) for line in lines)
    if draft.changes:  # A recipe is written for envbuild, so nothing in it needs a repair.
        repair = draft.changes[0]
        raise bad_line(repair.origin, f"{quoted(repair.text)} is not a valid requirement")
    return dependencies


def _smoke(document: Document, recipe: str) -> Smoke | None:
    if document.raw("smoke") is None:
        return None
    code = document.get(str, "smoke", "code")
    if not code.strip():
        raise bad_line(document.origin("smoke"), "[smoke] has no code", "Add code, or remove it.")
    name = document.line("smoke", "name").text or f"{recipe} smoke test"
    return Smoke(name, code, _variables(document, "smoke"))


def _variables(document: Document, table: str) -> dict[str, str]:
    variables = {}
    for name in document.get(dict, table, "variables"):
        line = document.line(table, "variables", name)
        if not VARIABLE_NAME.fullmatch(name) or not line.text.isprintable():
            raise bad_line(line.origin, f"{quoted(name)} cannot be set as a variable")
        variables[name] = line.text
    return variables
