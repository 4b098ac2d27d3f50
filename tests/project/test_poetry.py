"""Poetry's version constraints, and its alternatives above all."""

import pytest

from envbuilder.lockfile.inputs import inputs_digest
from envbuilder.plan.constraints import admits, applies
from tests.project.views import lines

PYTHONS = [f"3.{minor}" for minor in range(6, 14)]
SAMPLE = """
[tool.poetry.dependencies]
python = "PYTHON"
a = "^1.13"
b = "~0.2.3"
c = "1.2.x"
d = ">= 1, != 1.5.*"
e = { version = "^0.0.3", python = ">=3.8,<3.11", markers = "os_name == 'posix'" }
f = "~=1.4"
torch = "TORCH"
"""


def poetry(*entries):
    return {"pyproject.toml": "\n".join(["[tool.poetry.dependencies]", *entries])}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("1.2.x", "a==1.2.*"),
        ("1.X", "a==1.*"),
        ("^1.2.*", "a<2,>=1.2"),
        ("^0", "a<1,>=0"),
        ("~1", "a<2,>=1"),
        ("^10.0", "a<11,>=10.0"),
        ("^1.0.0rc1", "a<2,>=1.0.0rc1"),
        (">=1 <2", "a<2,>=1"),
        ("v1.2", "a==1.2"),
    ],
)
def test_one_constraint(load, written, read):
    assert lines(load(poetry(f'a = "{written}"'))) == [read]


@pytest.mark.parametrize(
    ("written", "admitted"),
    [
        ("^3.11 || ~3.8", ["3.8", "3.11", "3.12", "3.13"]),
        ("~2.7 || ^3.12", ["3.12", "3.13"]),
        ("3.7.x | 3.10.*", ["3.7", "3.10"]),
        ("<3.8 || >=3.13", ["3.6", "3.7", "3.13"]),
        (">=3.8.1,<3.9.7 || >3.9.7,<3.11", ["3.8", "3.9", "3.10"]),
        ("~3.8 || *", PYTHONS),
    ],
)
def test_alternatives_for_python_are_a_union(load, written, admitted):
    project = load(poetry(f'python = "{written}"', 'a = "*"'))
    assert [python for python in PYTHONS if admits(project.python, python)] == admitted

    table = f'a = {{ version = "*", python = "{written}", platform = "linux" }}'
    (package,) = load(poetry(table)).dependencies
    assert [python for python in PYTHONS if applies(package, "linux-x86_64", python)] == admitted
    assert not applies(package, "windows-x86_64", admitted[0])


def test_alternatives_for_a_package_are_a_union(load):
    package, torch = load(poetry('a = "^3 || ^1"', 'torch = "2.1.2 || 1.13.1+cu117"')).dependencies
    releases = ["0.9", "1.0", "1.9", "2.5", "3.1", "4.0"]
    assert list(package.requirement.specifier.filter(releases)) == ["1.0", "1.9", "3.1"]
    releases = ["1.13.0", "1.13.1", "2.0.1", "2.1.0", "2.1.1", "2.1.2", "2.2.0"]
    assert list(torch.requirement.specifier.filter(releases)) == ["1.13.1", "2.1.2"]


@pytest.mark.parametrize(
    ("python", "torch", "digest"),
    [("^3.8", "^2.0", "f5c00aa1118d7a66"), ("~3.8 || ^3.11", "1.13.1 || ^2.1", "8ac32337a6ca7618")],
)
def test_the_digest_is_that_of_the_first_release(load, python, torch, digest):
    text = SAMPLE.replace("PYTHON", python).replace("TORCH", torch)
    assert inputs_digest(load({"pyproject.toml": text})).startswith(f"sha256:{digest}")
