"""The cuts that make scripts fit in user data."""

import ast

import pytest

from envbuilder.image.excerpt import compact, excerpt
from envbuilder.image.model import TARGET
from envbuilder.verify.runner import PROBE


def meaning(source):
    """Return the syntax tree without what Python does not act on."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, None)
        if isinstance(getattr(node, "body", None), list):
            node.body = [plain(statement) for statement in node.body if does_something(statement)]
    return ast.dump(tree)


def does_something(statement):
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not is_text and not isinstance(statement, ast.Pass)


def plain(statement):
    if isinstance(statement, ast.AnnAssign):
        return ast.Assign([statement.target], statement.value)
    return statement


@pytest.mark.parametrize("script", [PROBE, *TARGET.glob("[a-z]*.py")], ids=lambda path: path.name)
def test_a_compacted_script_means_the_same(script):
    source = script.read_text()

    assert meaning(compact(source)) == meaning(source)
    assert len(compact(source)) < 0.9 * len(source)


def test_an_excerpt_has_only_what_its_functions_use():
    source = "import os\nimport a.b\nimport a.c\nX = a.b.x\ndef f(): return X\ndef g(): os\n"

    assert excerpt(source, ["f"]) == "import a.b\nimport a.c\nX = a.b.x\ndef f(): return X\n"
