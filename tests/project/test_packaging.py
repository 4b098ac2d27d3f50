import pytest

from envbuilder.project.readers.toml import Document
from tests.project.views import changes, lines, origins

PYPROJECT = """
[project]
name = "My_Demo"
description = '''dependencies = ["decoy"]
'''
requires-python = ">=3.9.2"
dependencies = [
    "torch==2.1.2",  # "quoted"
    "six", "tqdm",
]
optional-dependencies.train = ["wandb"]
optional-dependencies.all = ["my-demo[train,all]", "rich"]

[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, "ruff"]
loop = [{ include-group = "loop" }]
"""


def test_standard_tables(load):
    project = load({"pyproject.toml": PYPROJECT})
    assert lines(project) == ["torch==2.1.2", "six", "tqdm"]
    assert origins(project) == ["pyproject.toml:7", "pyproject.toml:8", "pyproject.toml:8"]
    assert str(project.python) == ">=3.9"


def test_extras_and_groups_are_opt_in(load, refusal):
    files = {"pyproject.toml": PYPROJECT}
    project = load(files, extras=("ALL",), groups=("dev",))
    assert lines(project)[3:] == ["wandb", "rich", "pytest", "ruff"]
    assert "Did you mean train?" in refusal(files, extras=("trian",))
    assert "pyproject.toml:16: the groups include each other" in refusal(files, groups=("loop",))


def test_extras_go_with_a_requirements_file_too(load):
    files = {"pyproject.toml": PYPROJECT, "requirements.txt": "numpy"}
    assert lines(load(files, extras=("train",))) == ["numpy", "wandb"]


def test_dynamic_dependencies(load):
    text = """
    [project]
    dynamic = ["dependencies"]
    [tool.setuptools.dynamic]
    dependencies = { file = "lists/base.list" }
    optional-dependencies.x = { file = ["lists/x.list"] }
    """
    files = {"pyproject.toml": text, "lists/base.list": "six", "lists/x.list": "#\nrich"}
    assert origins(load(files, extras=("x",))) == ["lists/base.list:1", "lists/x.list:2"]


def test_uv_sources(load, folder):
    text = """
    [project]
    dependencies = ["torch", "a[x]>=1", "b", "c>=2"]
    [tool.uv]
    constraint-dependencies = ["numpy<2"]
    workspace.members = ["libs/*"]
    [tool.uv.sources]
    torch = [{ index = "gpu" }]
    a = { git = "https://example.org/a", tag = "v1", subdirectory = "py" }
    b = { workspace = true }
    c = { url = "https://example.org/c.zip", marker = "os_name == 'nt'" }
    [[tool.uv.index]]
    url = "https://example.org/simple"
    [[tool.uv.index]]
    url = "https://download.pytorch.org/whl/cu128"
    """
    project = load({"pyproject.toml": text, "libs/bee/pyproject.toml": "project.name = 'b'"})
    assert lines(project) == [
        "torch",
        "a[x] @ git+https://example.org/a@v1#subdirectory=py",
        f"b @ {folder.as_uri()}/libs/bee",
        'c @ https://example.org/c.zip ; os_name == "nt"',
        "c>=2",
    ]
    assert project.dependencies[2].editable
    assert [link.url for link in project.links] == ["https://example.org/simple"]
    assert changes(project)[-1] == "pyproject.toml:14 dropped"
    assert [d.name for d in project.constraints] == ["numpy"]


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ('"^1.13"', "a<2,>=1.13"),
        ('"^0.2.3"', "a<0.3,>=0.2.3"),
        ('"~1.2.3"', "a<1.3,>=1.2.3"),
        ('"1.2"', "a==1.2"),
        ('"*"', "a"),
        ('">= 1, != 1.5.*"', "a!=1.5.*,>=1"),
        ('"^1 || ^2"', "a<3,>=1"),
        ('{ version = "1.*", extras = ["x"] }', "a[x]==1.*"),
        ('[{ version = "1", python = "<3.9" }]', 'a==1; python_version < "3.9"'),
        ('{ git = "https://example.org/a", rev = "f00" }', "a @ git+https://example.org/a@f00"),
    ],
)
def test_poetrys_constraints(load, value, read):
    project = load({"pyproject.toml": f'[tool.poetry.dependencies]\npython = "^3.8"\na = {value}'})
    assert (lines(project), origins(project)) == ([read], ["pyproject.toml:3"])
    assert str(project.python) == "<4,>=3.8"


def test_poetrys_extras_and_groups(load):
    text = """
    [tool.poetry]
    dependencies = { a = "*", b = { version = "*", optional = true } }
    extras.more = ["b"]
    group.lint.dependencies.c = "*"
    """
    files = {"pyproject.toml": text}
    assert lines(load(files)) == ["a"]
    assert lines(load(files, extras=("more",), groups=("lint",))) == ["a", "b", "c"]


def test_setup_cfg(load):
    text = """
    [flake8]
    anything goes
    [options]
    python_requires = ">=3.8"  # why
    install_requires =
        torch>=1.12  # why
        # none
        six; python_version < "3.9"
    [options.extras_require]
    more = a>=1; b; os_name == "nt"
    """
    project = load({"setup.cfg": text}, extras=("more",))
    assert [d.name for d in project.dependencies] == ["torch", "six", "a", "b"]
    assert [d.origin.line for d in project.dependencies] == [6, 8, 10, 10]
    assert str(project.python) == ">=3.8"


def test_setup_py_is_read_and_not_run(load, folder):
    text = f"""
    open({str(folder / "ran")!r}, "w")
    BASE = ["torch>=1.8"]
    DEPS = BASE + [
        "six",
    ]
    DEPS.append("tqdm")
    if sys.platform == "linux":
        DEPS += ["triton"]
    extras = {{"a": ["rich"], ":os_name == 'nt'": ["colorama"], "b": compute()}}
    extras["all"] = [*extras["a"], "ruff"]
    options = dict(install_requires=DEPS, python_requires=">=3.8")
    if __name__ == "__main__":
        setuptools.setup(name="demo", extras_require=extras, **options)
    """
    project = load({"setup.py": text}, extras=("all",))
    assert [f"{d.name}:{d.origin.line}" for d in project.dependencies] == [
        *("torch:2", "six:4", "tqdm:6", "colorama:9", "rich:9", "ruff:10")
    ]
    assert changes(project) == ["setup.py:8 dropped"]
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    "code",
    [
        "with open('x/base.txt') as f:\n    deps = f.read().splitlines()",
        "def read(name='other.txt'): pass\ndeps = read('x/base.txt')",
        "deps = []\nfor line in open('x/base.txt'):\n    deps.append(line.strip())",
    ],
)
def test_setup_py_that_reads_a_file(load, code):
    project = load({"setup.py": f"{code}\nsetup(install_requires=deps)", "x/base.txt": "six"})
    assert origins(project) == ["x/base.txt:1"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "setup.py",
            "\nx = 1\nsetup(install_requires=compute())",
            "setup.py:2: these requirements",
        ),
        ("setup.py", "print 'old'", "setup.py:1: not valid Python"),
        ("setup.py", "a = ['x']\n" + "a = a + a\n" * 60, "grows past"),
        ("setup.cfg", "[options]\ninstall_requires =\nsix>=1", "setup.cfg:3: "),
        ("pyproject.toml", "[project]\ndependencies = [", "not valid TOML"),
        ("pyproject.toml", "[project]\ndependencies = 'a'", ":2: project.dependencies must be"),
        ("pyproject.toml", "[project]\ndependencies = [\n'a',\n3]", ":4: each entry of"),
        ("pyproject.toml", "[tool.poetry.dependencies]\na = 'new'", ":2: 'new' is not a version"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_packaging_file(refusal, name, text, said):
    assert said in refusal({name: text})


def test_toml_values_know_their_lines(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(
        '"a.b" = """x\n] = "\n"""\n[[t]]\nv = [[], {}, { k = [1.5,\n2] },\n]\n[[t]]\n\nv.w = 1\n'
    )
    document = Document(path, "a.toml")
    keys = [("a.b",), ("t", 0), ("t", 0, "v", 2, "k", 1), ("t", 1, "v", "w"), ("t", 1, "absent")]
    assert [document.origin(*key).line for key in keys] == [1, 4, 6, 10, 8]


def test_setup_py_that_indexes_a_list_by_name(load):
    text = """
    _deps = ["torch>=2", "torchsde", "pytest"]
    deps = {name(line): line for line in _deps}
    setup(install_requires=[deps["torch"]])
    """
    assert [str(d.requirement) for d in load({"setup.py": text}).dependencies] == ["torch>=2"]
