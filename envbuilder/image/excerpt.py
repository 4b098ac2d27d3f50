"""Cutting a module down to some of its functions, and what they use."""

import ast
from collections.abc import Iterable


def excerpt(source: str, names: Iterable[str]) -> str:
    """Return the named definitions and all that those name, with the imports and no commentary."""
    body = ast.parse(source).body
    definitions = {name: node for node in body for name in _defined(node)}
    kept: set[ast.stmt] = {node for node in body if isinstance(node, ast.Import | ast.ImportFrom)}
    waiting = [definitions[name] for name in names]
    while waiting:
        node = waiting.pop()
        kept.add(node)
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        waiting += {definitions[name] for name in used & definitions.keys()} - kept
    lines = source.splitlines(keepends=True)
    wanted: list[str] = []
    for node in body:
        if node in kept:
            numbers = range(_first_line(node), _last_line(node) + 1)
            docstrings = _docstring_lines(node)
            wanted += [lines[number - 1] for number in numbers if number not in docstrings]
    return "".join(line for line in wanted if line.strip() and not line.lstrip().startswith("#"))


def _docstring_lines(definition: ast.stmt) -> range:
    """Return the lines of a docstring that is not the definition's whole body."""
    if isinstance(definition, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(definition):
        first, *rest = definition.body
        if rest:
            return range(first.lineno, _last_line(first) + 1)
    return range(0)


def _last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
