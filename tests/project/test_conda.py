import pytest

from envbuilder.project.adapt import for_backend
from envbuilder.project.conda_names import pypi_name, torch_packages
from envbuilder.project.tables import table
from tests.project.views import changes, conda, lines, origins

ENVIRONMENT = """
name: demo
channels: [pytorch, conda-forge]
dependencies:
  - python=3.10.4
  - pip
  - pytorch::pytorch=2.0.1
  - pytorch-cuda=11.8
  - timm=0.9
  - opencv==4.5.3
  - ffmpeg
  - tqdm
  - pywin32
  - pip:
      - torchvision==0.15.2
  - pip:
      - tqdm==4.66.1
variables:
  DATA: /data
  LD_PRELOAD: x.so
prefix: /home/someone/envs/demo
"""

EXPORT = """
# platform: linux-64
_libgcc_mutex=0.1=main
ffmpeg=4.2=h1_0
libpng=1.6.37=h1_0
numpy=1.21.2=py38h1_0
python=3.8.0=h1_0
pytorch=1.10.1=py3.8_cuda10.2_0
torchvision=0.11.2+cu102=pypi_0
yacs=0.1.8=pypi_0
"""


def environment(*specs):
    return {"environment.yml": "dependencies:\n" + "".join(f"  - {spec}\n" for spec in specs)}


@pytest.mark.parametrize(
    ("spec", "version", "for_pip"),
    [
        ("numpy", "", ""),
        ("NumPy=1.21", "1.21.*", "==1.21.*"),
        ("numpy = 1.21.*", "1.21.*", "==1.21.*"),
        ("numpy==1.21", "==1.21", "==1.21"),
        ("numpy 1.21.2 py38_0", "==1.21.2", "==1.21.2"),
        ("numpy=1.21.2=py38_0", "==1.21.2", "==1.21.2"),
        ("numpy=*=py38*", "", ""),
        ("numpy >= 1.20, <2", ">=1.20,<2", "<2,>=1.20"),
        ("numpy>=1.20.*", ">=1.20.*", ">=1.20"),
        ("numpy 1.20.*|1.22.*", "1.20.*|1.22.*", "==1.22.*"),
        ("conda-forge::numpy[version='>=1.20,<2']", ">=1.20,<2", "<2,>=1.20"),
    ],
)
def test_condas_versions(load, spec, version, for_pip):
    project = load(environment(spec))
    assert [(package.name, package.version) for package in project.conda] == [("numpy", version)]
    assert lines(for_backend(project, "venv")) == [f"numpy{for_pip}"]


def test_an_environment_file(load):
    project = load({"environment.yml": ENVIRONMENT})
    assert project.conda_file
    assert (str(project.python), str(project.python_origin)) == ("==3.10.*", "environment.yml:4")
    assert lines(project) == [
        "torch==2.0.1",
        'pywin32; sys_platform == "win32"',
        "torchvision==0.15.2",
        "tqdm==4.66.1",
    ]
    assert origins(project) == [f"environment.yml:{line}" for line in (6, 12, 14, 16)]
    assert project.variables == {"DATA": "/data"}
    dropped = [change.origin.line for change in project.changes if change.action == "dropped"]
    assert dropped == [2, 5, 7, 19, 20]


def test_conda_keeps_nothing_that_needs_torch_or_that_pip_installs(load):
    project = for_backend(load({"environment.yml": ENVIRONMENT}), "conda")
    assert conda(project) == ["opencv ==4.5.3", "ffmpeg"]
    assert lines(project)[-1] == "timm==0.9.*"
    assert {"environment.yml:8 rewritten", "environment.yml:11 dropped"} <= set(changes(project))


def test_a_venv_takes_only_the_names_that_are_known_on_pypi(load):
    project = for_backend(load({"environment.yml": ENVIRONMENT}), "venv")
    assert project.conda == ()
    assert lines(project)[-2:] == ["timm==0.9.*", "opencv-python==4.5.3.*"]
    assert "environment.yml:10 dropped" in changes(project)


def test_a_conda_package_that_pip_must_compile_is_an_extension(load):
    (dependency,) = for_backend(load(environment("pytorch-scatter")), "conda").dependencies
    assert (dependency.name, dependency.extension) == ("torch-scatter", True)


def test_an_export_under_pips_name(load):
    project = load(EXPORT)
    assert project.conda_file
    assert conda(project) == ["ffmpeg", "numpy ==1.21.2"]
    assert lines(project) == ["torch==1.10.1", "torchvision==0.11.2", "yacs==0.1.8"]
    assert {change.origin.line for change in project.changes} == set(range(2, 10))


def test_exported_versions_are_widened_only_for_conda(load):
    project = load(f"{EXPORT}tqdm=4.62.3=py_0\neinops=0.3.2=py_0\n")
    widened = ["ffmpeg", "numpy 1.21.*", "tqdm 4.*", "einops 0.3.*"]
    assert conda(for_backend(project, "conda")) == widened
    assert changes(for_backend(project, "conda")) == changes(project)
    assert "numpy==1.21.2" in lines(for_backend(project, "venv"))


def test_a_library_named_by_hand_is_kept(load):
    assert conda(load(environment("libpng=1.6", "zlib"))) == ["libpng 1.6.*", "zlib"]


@pytest.mark.parametrize(
    "text",
    [
        "@EXPLICIT\nhttps://example.org/main/linux-64/scikit-learn-1.3.0-py310_0.conda#0f\n",
        "# packages in environment at /x:\nscikit-learn   1.3.0   py310_0   conda-forge\n",
    ],
)
def test_other_listings(load, text):
    assert conda(load(text)) == ["scikit-learn ==1.3.0"]


def test_yaml_in_utf16(load):
    saved = ENVIRONMENT.lstrip().replace("\n", "\r\n").encode("utf-16")
    assert load({"environment.yml": saved}) == load({"environment.yml": ENVIRONMENT})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("dependencies:\n  - a\n - b\n", ":3: not valid YAML"),
        ("dependencies: numpy\n", ":1: dependencies must be a list"),
        ("dependencies:\n  - numpy: 1.2\n", ":2: 'numpy' is followed by a colon"),
        ("dependencies:\n  - --channel x\n", ":2: '--channel x' is not a conda package"),
        ("dependencies:\n  - pip:\n    - a b\n", ":3: 'a b' is not a requirement"),
        ("name: a\ndependences:\n  - numpy\n", "Did you mean dependencies?"),
        ("dependencies: &a [*a]\n", ":1: text was expected"),
        ("dependencies: " + "[" * 50, "20 levels"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_environment_file(refusal, text, said):
    assert said in refusal({"environment.yml": text})


def test_an_alias_bomb_is_refused(refusal):
    levels = [f"k{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    text = "\n".join(["k0: &a0 [x]", *levels, "dependencies: *a11"])
    assert "expands to over" in refusal({"environment.yml": text})


def test_names_on_pypi():
    assert [pypi_name(name) for name in ("pytables", "PyYAML", "ffmpeg", "yaml")] == [
        *("tables", "pyyaml", None, None)
    ]
    assert {"pytorch", "libtorch"} <= torch_packages()


def test_whatever_needs_torch_has_a_name_on_pypi():
    assert [name for name in table("conda")["needs-torch"] if not pypi_name(name)] == []
