"""Cutting a module down: to some of its functions, and to the text that Python needs."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterator
from itertools import accumulate

_Position = tuple[int, int]


def excerpt(source: str, names: Collection[str]) -> str:
    """Return the source's own text for the named definitions, and for all that those name."""
    body = ast.parse(source).body
    definitions = [(name, node) for node in body for name in _defined(node)]
    kept: set[ast.stmt] = {node for node in body if isinstance(node, ast.ImportFrom)}
    waiting = [node for name, node in definitions if name in names]
    while waiting:
        node = waiting.pop()
        kept.add(node)
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        waiting += {node for name, node in definitions if name in used} - kept
    lines = source.splitlines(keepends=True)
    return "".join(
        "".join(lines[_first_line(node) - 1 : node.end_lineno]) for node in body if node in kept
    )


def compact(source: str) -> str:
    """Remove the comments, docstrings, annotations and blank lines of one of our own scripts.

    `ast.unparse` would be shorter, and can write syntax that an image's older Python rejects.
    """
    starts = [0, 0, *accumulate(map(len, source.splitlines(keepends=True)))]
    edits = sorted(_needless(source), reverse=True)
    for (line, column), (end_line, end_column), replacement in edits:
        start, end = starts[line] + column, starts[end_line] + end_column
        source = source[:start] + replacement + source[end:]
    text = "".join(line.rstrip() + "\n" for line in source.splitlines() if line.strip())
    return re.sub(r"(?m)^( {4})+", lambda indent: " " * (len(indent[0]) // 4), text)


def _needless(source: str) -> Iterator[tuple[_Position, _Position, str]]:
    """Yield each stretch that can go, and what must take its place. The source is ASCII."""
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            yield token.start, token.end, ""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(
            node
        ):
            yield _cut(node.body[0], replacement="" if node.body[1:] else "pass")
        if isinstance(node, ast.FunctionDef) and node.returns:
            yield _cut(node.returns, before=" -> ")
        if isinstance(node, ast.arg | ast.AnnAssign) and node.annotation:
            yield _cut(node.annotation, before=": ")


def _cut(
    node: ast.stmt | ast.expr, before: str = "", replacement: str = ""
) -> tuple[_Position, _Position, str]:
    start = node.lineno, node.col_offset - len(before)
    return start, (node.end_lineno or 0, node.end_col_offset or 0), replacement


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
