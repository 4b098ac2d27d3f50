import cProfile

import pytest
from packaging.requirements import Requirement

from envbuilder.util.files import MAX_INPUT_BYTES
from tests.project.views import changes, lines, origins

REPO = "https://example.org/team"


@pytest.mark.parametrize(
    "line",
    [
        "torch>=1.8,!=1.12.0",
        "torchmetrics==0.11.0",
        "lion-pytorch",
        "nvidia-ml-py==12.535.133",
        "nvidia-dali-cuda120==1.30.0",
        "triton>=2; sys_platform == 'linux'",
        "pywin32; os_name == 'nt'",
        "diffusers[torch]",
        "jaxlib==0.4.7+cuda11",
        "mmcv==1.7.0",
        f"tool @ git+{REPO}/tool.git@v1#subdirectory=py",
        f"flash-attn @ {REPO}/flash_attn-2.5.7-cp310-cp310-linux_x86_64.whl",
    ],
)
def test_a_good_line_is_kept_as_it_is(load, line):
    project = load(f"{line}  # why\n")
    assert lines(project) == [str(Requirement(line))]
    assert not project.changes


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("torch=2.6.0", "torch==2.6.0"),
        ("torch>=1.8.*", "torch>=1.8"),
        ("torch>=1.8+cu111", "torch>=1.8"),
        ("numpy=>1.20", "numpy>=1.20"),
        ("numpy>=1.20 <2", "numpy<2,>=1.20"),
        ("urllib3>=1.26<2", "urllib3<2,>=1.26"),
        ("h5py3>=1.*", "h5py3>=1"),
        ('"numpy>=1.20",', "numpy>=1.20"),
        ("pytorch==2.5.1", "torch==2.5.1"),
        ("sklearn==0.0", "scikit-learn"),
        ("torch==1.13.1+cu116", "torch==1.13.1"),
        ("torch===1.7.1+cu110", "torch==1.7.1"),
        ("torch==2.1.0a0+32f93b1", "torch==2.1.0"),
        ("torchvision==0.17.0.dev20231010+cu121", "torchvision==0.17.0"),
        ("xformers==0.0.28.post1+cu118", "xformers==0.0.28.post1"),
        (f"{REPO}/torch-1.4.0%2Bcu92-cp36-cp36m-linux_x86_64.whl", "torch==1.4.0"),
        ("torch @ file:///opt/pytorch/pytorch", "torch"),
        (f"torch @ git+{REPO}/pytorch@v2.1.0", "torch==2.1.0"),
        ("six @ file:///croot/six_1644875935023/work", "six"),
        ("numpy @ file:///nowhere/numpy-1.26.2-cp310-cp310-linux_x86_64.whl", "numpy==1.26.2"),
        ("pywin32==306", 'pywin32==306; sys_platform == "win32"'),
        ("six==1.16.0 --hash=sha256:00ff", "six==1.16.0"),
        (f"-e git+{REPO}/x.git@main#egg=clip", f"clip @ git+{REPO}/x.git@main"),
    ],
)
def test_a_line_is_rewritten_and_reported(load, line, read):
    project = load(f"# first\n{line}\n")
    assert lines(project) == [read]
    assert changes(project) == ["requirements.txt:2 rewritten"]


@pytest.mark.parametrize(
    "line",
    [
        "nvidia-cudnn-cu12==8.9.2.26",
        "triton==2.2.0",
        "pytorch-triton-rocm",
        "pkg_resources==0.0.0",
        "conda==23.3.1",
        "mkl-fft @ file:///croot/mkl_fft_1695058164594/work",
        "argparse",
        "--extra-index-url https://download.pytorch.org/whl/cu117",
        "-f https://mirror.example.org/torch_stable.html",
        "-f ./absent",
        "--trusted-host example.org",
        "--no-binary=:all:",
        "--pre",
    ],
)
def test_a_line_is_dropped_and_reported(load, line):
    project = load(f"tqdm\n{line}\n")
    assert (lines(project), project.links) == (["tqdm"], ())
    assert changes(project) == ["requirements.txt:2 dropped"]


def test_pypi_itself_is_not_kept_as_an_extra_index(load):
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    assert load(f"-i {PYPI_SIMPLE_ENDPOINT}\ntqdm").links == ()


def test_other_indexes_are_kept_wherever_the_option_stands(load, folder):
    text = f"a --index-url {REPO}/whl/cu121\n--extra-index={REPO}/b\n-f 'my wheels'\n-i{REPO}/b"
    project = load({"requirements.txt": text, "my wheels/README": ""})
    assert lines(project) == ["a"]
    assert [(link.kind, link.url) for link in project.links] == [
        ("index", f"{REPO}/whl/cu121"),
        ("index", f"{REPO}/b"),
        ("find-links", (folder / "my wheels").as_uri()),
    ]


@pytest.mark.parametrize(
    ("line", "name", "url", "named"),
    [
        (f"git+{REPO}/Some_Tool.git@feature/x", "some-tool", None, False),
        (f"{REPO}/tool/archive/refs/heads/main.zip", "tool", None, False),
        (f"{REPO}/tool-1.0-py3-none-any.whl", "tool", None, True),
        (f"git+{REPO}/x#egg=tool&subdirectory=py", "tool", f"git+{REPO}/x#subdirectory=py", True),
        ("git+git@example.org:a/tool.git", "tool", "git+ssh://git@example.org/a/tool.git", False),
    ],
)
def test_a_url_gets_a_name(load, line, name, url, named):
    (dependency,) = load(line).dependencies
    assert (dependency.name, dependency.requirement.url) == (name, url or line)
    assert dependency.named == named


def test_includes_resolve_against_the_including_file(load):
    project = load(
        {
            "requirements.txt": "-r sub/a.txt\n-r sub/b.txt\nnumpy>=1,\\\n  <2\nsix\n",
            "sub/a.txt": "-rb.txt\n--constraint=caps.txt\n",
            "sub/b.txt": "#\ntqdm\n",
            "sub/caps.txt": "torch[opt]==2.0.1+cu118\n",
        }
    )
    assert lines(project) == ["tqdm", "numpy<2,>=1", "six"]
    assert origins(project) == ["sub/b.txt:2", "requirements.txt:3", "requirements.txt:5"]
    assert [str(d.requirement) for d in project.constraints] == ["torch==2.0.1"]


def test_a_repeat_is_dropped_and_an_extension_waits(load):
    project = load("six\nflash_attn==2.5.7\nSix\nmmcv>=2\n")
    assert [d.extension for d in project.dependencies] == [False, True, True]
    assert [change.action for change in project.changes] == ["deferred", "dropped", "deferred"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_any_ordinary_saving_gives_the_same_project(load, encoding):
    text = "# caf\u00e9\ntorch==2.0.1\n\nnumpy\u00a0<\t2 \n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load("#\ntorch==2.0.1\n\nnumpy<2")


def test_credentials_stay_out_of_everything_that_is_shown(load, refusal, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    project = load(
        """
        -i https://${TOKEN}@example.org/simple
        -i https://me:s3cret@download.pytorch.org/whl/cpu
        -e git+https://${TOKEN}@example.org/apex.git
        a @ https://${UNSET_TOKEN}@example.org/a.zip
        """
    )
    assert project.links[0].url == "https://s3cret@example.org/simple"
    assert project.notes == ("requirements.txt:4 uses the variable UNSET_TOKEN, which is not set.",)
    assert "s3cret" not in repr(project.changes)
    assert "s3cret" not in refusal("a b @ https://me:s3cret@example.org/${TOKEN} c")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("numpy 1.24", "Did you mean numpy==1.24?"),
        ("pip install numpy", "without the command"),
        ("numpy; linux", "Correct the marker"),
        ("numpy==", "is not a requirement"),
        ("--index-ulr x", "Did you mean --index-url"),
        ("-r", "has no value"),
        ("-r absent.txt", "not a file"),
        (f"-r {REPO}/more.txt", "downloads nothing"),
        ("-r requirements.txt", "requirements.txt -> requirements.txt"),
        ("./absent", "does not exist"),
        ("a @ git+ssh://-oProxyCommand=x/a", "is not a URL"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(refusal, line, said):
    message = refusal(f"six\n{line}\n")
    assert message.startswith("requirements.txt:2: ")
    assert said in message


@pytest.mark.parametrize("marker", [r"x\n--index-url y", "x --index-url y", r"x\\"])
def test_nothing_in_a_requirement_can_start_an_option(refusal, marker):
    text = f"[project]\ndependencies = [\"a; os_name == '{marker}'\"]"
    assert refusal({"pyproject.toml": text}).startswith("pyproject.toml:2: ")


def test_an_oversize_file_is_refused(refusal):
    assert "over the limit" in refusal("#" * (MAX_INPUT_BYTES + 1))


def test_a_huge_line_is_refused_at_once(refusal):
    assert "characters" in refusal("a" + " " * 100_000 + "b")


def test_the_work_grows_no_faster_than_the_file(load):
    def calls(count):
        with cProfile.Profile() as profile:
            project = load("".join(f"package-{number}=={number}.0\n" for number in range(count)))
        assert len(project.dependencies) == count
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # Fills the caches.
    assert calls(1000) < 11 * calls(100)
