"""`--override` and `--without` on the project's own lines."""

import pytest

from envbuilder.lockfile.inputs import inputs_digest
from envbuilder.project.adapt import for_backend
from tests.project.views import changes, conda, lines

CONDA = {"environment.yml": "dependencies: [pytorch=2.1.0, numpy=1.21, opencv=4.5, ffmpeg=4]"}
LIBRARY = """
    [project]
    name = "toolbox"
    version = "1"
    dependencies = ["torch==1.13.1", "av==10.0.0", "flash-attn"]
"""


def limits(project):
    return [str(dependency.requirement) for dependency in project.constraints]


def test_an_override_replaces_each_line_and_keeps_its_extras_and_marker(load):
    text = "AV[codecs]==10.0.0 ; sys_platform == 'linux'\nsix\n-c limits.txt"

    project = load({"requirements.txt": text, "limits.txt": "av<11"}, overrides=("av>=12",))

    assert lines(project) == ["six", 'av[codecs]>=12; sys_platform == "linux"']
    assert limits(project) == ["av>=12"]
    assert changes(project) == ["requirements.txt:1 rewritten", "limits.txt:1 rewritten"]
    assert project.unstated == set()


def test_an_override_adds_no_package(load):
    project = load("six", overrides=("av[codecs]==12",))

    assert (lines(project), limits(project)) == (["six"], ["av==12"])
    assert (changes(project), project.unstated) == (["--override rewritten"], {"av"})


def test_an_override_by_url_is_installed(load):
    line = "av @ https://example.org/av-12-py3-none-any.whl"

    assert lines(load("six", overrides=(line,))) == ["six", line]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("av==10.0.0", "AV"),
        ("av @ git+https://example.org/pyav", "av"),
        ("git+https://example.org/pyav.git", "pyav"),
        ("flash_attn==2.5.0", "flash-attn"),
        ("./submodules/never-cloned", "never_cloned"),
    ],
)
def test_without_drops_any_kind_of_line(load, line, name):
    project = load(f"six\n{line}", without=(name,))

    assert lines(project) == ["six"]
    assert changes(project) == ["requirements.txt:2 dropped"]


def test_the_override_decides_whether_a_package_is_an_extension(load):
    wheel = "flash-attn @ https://example.org/flash_attn-2.5-py3-none-any.whl"

    (prebuilt,) = load("flash-attn==2.0", overrides=(wheel,)).dependencies
    (compiled,) = load(wheel, overrides=("flash-attn==2.5",)).dependencies

    assert (prebuilt.extension, compiled.extension) == (False, True)


def test_torch_is_overridden_like_a_pin(load):
    assert lines(load("torch==1.13.1", overrides=("torch==2.1.0+cu118",))) == ["torch==2.1.0"]


def test_a_library_that_torch_brings_can_be_overridden(load):
    project = load("torch", overrides=("nvidia-nccl-cu12==2.27.3",))

    assert limits(project) == ["nvidia-nccl-cu12==2.27.3"]


def test_a_local_packages_needs_are_changed(load):
    files = {"requirements.txt": "./lib", "lib/pyproject.toml": LIBRARY}

    project = load(files, overrides=("torch==2.1.0",), without=("av", "flash-attn"))

    assert [d.name for d in project.dependencies] == ["toolbox", "torch"]
    assert lines(project)[1] == "torch==2.1.0"
    assert (project.indirect, project.unstated) == ((), set())


def test_a_local_package_that_is_left_out_takes_its_needs_along(load):
    files = {"requirements.txt": "six\n./lib", "lib/pyproject.toml": LIBRARY}

    assert lines(load(files, without=("toolbox",))) == ["six"]


def test_a_folder_that_overrides_brings_what_it_asks_of_torch(load, folder, monkeypatch):
    monkeypatch.chdir(folder)
    files = {"requirements.txt": "toolbox==0.1", "lib/pyproject.toml": LIBRARY}

    project = load(files, overrides=("./lib",), without=("flash-attn",))

    assert lines(project) == ["torch==1.13.1", f"toolbox @ {(folder / 'lib').as_uri()}"]


def test_condas_lines_stay_with_conda(load):
    project = load(CONDA, overrides=("numpy==1.26.*", "ffmpeg>=6"), without=("opencv",))

    assert conda(project) == ["numpy 1.26.*", "ffmpeg >=6"]
    assert lines(for_backend(project, "venv")) == ["torch==2.1.0", "numpy==1.26.*"]


def test_a_conda_package_is_overridden_under_either_name(load):
    by_conda = load(CONDA, overrides=("opencv==4.8.0",))
    by_pypi = load(CONDA, overrides=("opencv-python==4.8.0.76",))

    assert "opencv ==4.8.0" in conda(by_conda)
    assert "opencv-python==4.8.0.*" in lines(for_backend(by_conda, "venv"))
    assert conda(by_pypi) == ["numpy 1.21.*", "ffmpeg 4.*"]
    assert "opencv-python==4.8.0.76" in lines(by_pypi)


def test_each_flag_changes_the_digest_and_their_order_does_not(load):
    def digest(**flags):
        return inputs_digest(load("six", **flags))

    different = [{}, {"without": ("av",)}, {"overrides": ("av",)}, {"overrides": ("av[x]",)}]

    assert len({digest(**flags) for flags in different}) == len(different)
    assert digest(overrides=("av", "b==1")) == digest(overrides=("B == 1", "av"))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"without": ("torch",)}, "--variant cpu"),
        ({"without": ("pip",)}, "every environment has pip"),
        ({"without": ("av==10",)}, "For another version, use --override"),
        ({"without": ("",)}, "is not a package's name"),
        ({"overrides": ("av 12",)}, "Did you mean av==12?"),
        ({"overrides": ("",)}, "is not a requirement"),
        ({"overrides": ("--index-url x",)}, "is not a requirement"),
        ({"overrides": ("./nowhere",)}, "does not exist"),
        ({"overrides": ("python==3.9",)}, "--python"),
        ({"overrides": ("av==12; os_name == 'nt'",)}, "Leave out the marker"),
        ({"overrides": ("git+https://example.org/x",)}, "NAME @ URL"),
        ({"overrides": ("av>11", "AV<13")}, "may name av only once"),
        ({"overrides": ("av==12",), "without": ("AV",)}, "may name av only once"),
    ],
)
def test_bad_flags_are_refused_with_the_next_step(refusal, flags, said):
    assert said in refusal("six", **flags)


def test_a_bare_repository_answers_to_the_name_of_its_package(load):
    text = "six\ngit+https://example.org/pytorch_scatter.git"

    assert lines(load(text, without=("torch-scatter",))) == ["six"]
    assert lines(load(text, overrides=("torch-scatter==2.1.2",))) == ["six", "torch-scatter==2.1.2"]
