"""Which compilers a build gets, and what reaches them."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.environment import guard
from envbuilder.install.compiling import compilers
from envbuilder.machine.host import this_platform
from envbuilder.machine.model import Gpu
from envbuilder.util.containment import Root
from envbuilder.util.errors import InstallError
from envbuilder.util.threads import Threads
from tests.install.compilers import (
    B200,
    H100,
    T4,
    Bench,
    Call,
    gcc_script,
    nvcc_script,
    program,
    publish_gcc,
    publish_nvcc,
    toolkit,
    toolkit_wheel,
)
from tests.support.channel import Channel
from tests.support.server import IndexServer

pytestmark = pytest.mark.skipif(this_platform() != "linux-x86_64", reason="as the packages are")
CUDA_13 = "2.16.0 cu132"
SHELLS = {name: shutil.which(name) for name in ("bash", "dash", "zsh", "fish")}
PRINTENV = shutil.which("printenv")


@pytest.fixture
def bench(tmp_path, catalog, monkeypatch):
    bench = Bench(tmp_path, catalog)
    monkeypatch.setenv("PATH", str(bench.bin))
    monkeypatch.setattr(compilers, "SYSTEM_TOOLKITS", bench.system)
    for name in ("CC", "CXX", "CPLUS_INCLUDE_PATH", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"):
        monkeypatch.delenv(name, raising=False)
    return bench


@pytest.fixture
def channel(server, monkeypatch):
    channel = Channel(server)
    monkeypatch.setenv("ENVBUILD_CONDA_CHANNEL", channel.url)
    return channel


def fetched(name):
    return load_settings().data_dir / "toolkits/x86_64" / name


def refusal(attempt, *arguments, **options):
    with pytest.raises(InstallError) as failure:
        attempt(*arguments, **options)
    return f"{failure.value.message}\n{failure.value.hint}"


@pytest.mark.parametrize(
    ("build", "gpus", "targets"),
    [
        ("2.9.0 cu126", [H100, T4, T4], ("7.5", "9.0")),
        ("2.9.0 cpu", [T4], ()),
        ("2.9.0 cu126", [], ()),
        ("2.9.0 rocm6.4", [Gpu("MI300", "amd", gfx="gfx942")], ("gfx942",)),
    ],
)
def test_the_targets_need_no_compiler(bench, build, gpus, targets):
    bench.remove_gcc()

    assert bench.toolchain(build, gpus).targets == targets


@pytest.mark.parametrize(
    ("build", "gpus", "cuda"),
    [("2.9.0 cu126", [T4], False), ("2.9.0 cu126", [], True), ("2.9.0 cpu", [T4], True)],
)
def test_a_cxx_compiler_is_enough_without_cuda_files_or_a_gpu(bench, build, gpus, cuda):
    bench.check(build, gpus, cuda=cuda)

    assert not {"CUDA_HOME", "CXX", "FORCE_CUDA"} & set(bench.variables(build, gpus, cuda=cuda))
    bench.remove_gcc()
    assert "apt-get install g++" in refusal(bench.check, build, gpus, cuda=cuda)


def test_rocm_gets_its_targets(bench):
    variables = bench.variables("2.9.0 rocm6.4", [Gpu("MI300", "amd", gfx="gfx942")])

    assert variables["PYTORCH_ROCM_ARCH"] == "gfx942"


def test_the_environments_nvcc_goes_first_then_cuda_home_the_path_and_the_system(
    bench, monkeypatch
):
    homes = [bench.site / "nvidia/cu13", bench.folder / "mine", bench.folder / "on path"]
    programs = [toolkit(home, "13.0") for home in (*homes, bench.system / "cuda-13.0")]
    bench.install("nvidia_cuda_nvcc")
    monkeypatch.setenv("CUDA_HOME", str(homes[1]))
    monkeypatch.setenv("PATH", f"{bench.bin}:{homes[2]}/bin")

    for nvcc in programs:
        assert bench.chosen(CUDA_13)[0] == nvcc
        nvcc.unlink()


def test_an_nvcc_that_the_lock_brings_is_waited_for_and_nothing_is_fetched(bench):
    toolchain = bench.toolchain(CUDA_13, locked=["nvidia-cuda-nvcc"], offline=True)
    toolchain.check(["ops"], bench.prefix, cuda=True)
    variables = toolchain.activation_variables(bench.prefix)
    nvcc = toolkit(bench.site / "nvidia/cu13", "13.2")

    toolchain.finish_activation(bench.prefix)

    assert Call(variables["CUDACXX"]).program == nvcc


def test_a_script_that_starts_nvcc_leads_to_the_real_toolkit(bench):
    real = toolkit(bench.folder / "opt/cuda", "12.6")
    program(bench.bin / "nvcc", f'#!/bin/sh\nexec {real} "$@"\n')

    home = Path(bench.variables()["CUDA_HOME"])

    assert (home / "include").resolve() == bench.folder / "opt/cuda/include"


@pytest.mark.parametrize(
    ("version", "error", "reason"),
    [
        ("13.0", "", "is of another major"),
        ("12.6", "", "is too old for the GPU"),
        ("12.8", "mathcalls.h: error: cospi is incompatible", "error: cospi is incompatible"),
    ],
)
def test_an_unfitting_nvcc_is_passed_over_and_named(bench, version, error, reason):
    toolkit(bench.system / "cuda-b", version, error)
    program(fetched("gcc-11/bin/x86_64-conda-linux-gnu-g++"), gcc_script(11))
    fetched("gcc-11/.envbuild-ready").touch()

    said = refusal(bench.check, "2.9.0 cu128", [B200], offline=True)
    fitting = toolkit(bench.system / "cuda-a", "12.9")

    assert reason in said
    assert "nvcc 12.8 is not on this machine" in said
    assert "Drop --offline" in said
    assert bench.chosen("2.9.0 cu128", [B200])[0] == fitting


@pytest.mark.parametrize(
    ("build", "nvcc", "refused", "accepted"),
    [
        ("2.9.0 cu126", "12.6", 14, 13),
        ("2.1.0 cu121", "12.1", 12, 11),
        (CUDA_13, "13.2", 9, 12),
    ],
)
def test_a_gcc_that_does_not_fit_gives_way_to_another(bench, build, nvcc, refused, accepted):
    toolkit(bench.system / "cuda", nvcc)
    bench.install_gcc(refused)
    bench.install_gcc(accepted, f"-{accepted}")

    assert bench.chosen(build)[1] == bench.bin / f"g++-{accepted}"
    assert Call(bench.variables(build)["CC"]).program == bench.bin / f"gcc-{accepted}"


@pytest.mark.parametrize(
    ("value", "expected"), [("launch g++-9", "g++-9"), ("clang++", "g++"), ("absent", "g++")]
)
def test_the_users_gcc_goes_first(bench, monkeypatch, value, expected):
    toolkit(bench.system / "cuda", "12.6")
    bench.install_gcc(9, "-9")
    program(bench.bin / "launch", '#!/bin/sh\nexec "$@"\n')
    program(bench.bin / "clang++", gcc_script(11, "__clang__"))
    monkeypatch.setenv("CXX", value)

    assert bench.chosen()[1] == bench.bin / expected


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_cuda_13_is_fetched_once_at_torchs_minor(bench, server, installer):
    server.add(*map(toolkit_wheel, ("13.0", "13.2", "13.3")))
    bench.check(CUDA_13, installer=installer)
    server.requests.clear()

    nvcc, _ = bench.chosen(CUDA_13, offline=True)

    assert nvcc == fetched("cuda-13.2/nvidia/cu13/bin/nvcc")
    assert compilers.read_nvcc(nvcc).version == (13, 2)
    assert server.requests == []


def test_an_index_that_fails_leaves_nothing_half_fetched(bench, server):
    server.add(toolkit_wheel("13.2"))
    server.intercept = lambda path: 503 if "13.2" in path else None

    assert "busy or down" in refusal(bench.check, CUDA_13)
    assert not [path for path in fetched("").iterdir() if path.is_dir()]


def test_runs_at_once_fetch_it_once_and_replace_what_a_killed_run_left(bench, server):
    server.add(toolkit_wheel("13.2"))
    left = program(fetched("cuda-13.2/nvidia/cu13/bin/nvcc"), "half")

    with Threads() as threads:
        threads.map(bench.check, [CUDA_13] * 3)

    assert left.read_text() == nvcc_script("13.2")
    assert server.requests.count("/simple/cuda-toolkit/") == 1


def test_a_fetched_nvcc_that_does_not_run_is_named(bench, server):
    server.add(toolkit_wheel("13.2"))
    bench.chosen(CUDA_13)[0].unlink()

    assert f"nvcc in {fetched('cuda-13.2')} does not run" in refusal(bench.check, CUDA_13)


def test_a_projects_index_and_channel_are_not_asked(bench, server, monkeypatch):
    server.add(toolkit_wheel("13.2"))
    channel = Channel(server)
    publish_gcc(channel, 11)
    bench.remove_gcc()
    for name in ("ENVBUILD_INDEX_URL", "ENVBUILD_CONDA_CHANNEL"):
        monkeypatch.delenv(name)
    own = f'index-url = "{server.simple}"\nconda-channel = "{channel.url}"'
    monkeypatch.setenv("ENVBUILD_CONFIG", str(program(bench.folder / "own.toml", own)))
    with IndexServer() as theirs:
        named = f'index-url = "{theirs.simple}"\nconda-channel = "{theirs.url}/forge"'
        project = program(bench.folder / "project/envbuild.toml", named).parent

        nvcc, gcc = bench.chosen(CUDA_13, project=project)

        assert theirs.requests == []
    assert nvcc.is_relative_to(fetched("cuda-13.2"))
    assert gcc.is_relative_to(fetched("gcc-11"))


def test_cuda_12_comes_from_conda_forge_at_torchs_minor(bench, channel):
    for version in ("12.6", "12.9"):
        publish_nvcc(channel, version)

    assert bench.chosen("2.9.0 cu126") == (fetched("cuda-12.6/bin/nvcc"), bench.bin / "g++")


def test_a_torch_that_brings_no_headers_gets_a_toolkit_that_has_them(bench, channel):
    publish_nvcc(channel, "12.1")
    assert not Path(bench.variables("2.1.0 cu121")["CUDA_HOME"], "include/cublas.h").exists()
    shutil.rmtree(bench.site / "nvidia_cublas_cu12-1.0.dist-info")

    assert Path(bench.variables("2.1.0 cu121")["CUDA_HOME"], "include/cublas.h").exists()


@pytest.mark.parametrize(("build", "version"), [("2.9.0 cu126", "12.6"), ("2.1.0 cu118", "11.8")])
def test_only_gcc_is_fetched_if_only_gcc_is_too_new(bench, channel, build, version):
    nvcc = toolkit(bench.system / "cuda", version)
    bench.install_gcc(15)
    assert "gcc 11 is not on this machine" in refusal(bench.check, build, offline=True)
    publish_gcc(channel, 11)

    assert bench.chosen(build) == (nvcc, fetched("gcc-11/bin/x86_64-conda-linux-gnu-g++"))
    linking = Call(bench.variables(build)["CXX"], "-shared", "a.o").arguments
    (library,) = (word for word in linking if word.endswith("libstdc++.so.6"))
    assert library.startswith("/usr/lib")
    assert "-static-libstdc++" in linking


@pytest.mark.parametrize(
    ("build", "gpu", "flags", "offer"),
    [
        ("2.1.0 cu118", T4, {}, "--torch 2.1.0 --variant cu121"),
        ("2.0.1 cu117", T4, {"torch-index": "pypi"}, "--torch 2.1.0 --variant cu121"),
        ("2.1.0 cu118", B200, {}, "--torch 2.7.0 --variant cu128"),
    ],
)
def test_for_cuda_11_the_nearest_torch_on_12_is_offered(bench, build, gpu, flags, offer):
    said = refusal(bench.check, build, [gpu], **flags)

    assert f"Install the CUDA 11.{build[-1]} toolkit" in said
    assert offer in said
    assert "driver 525" in said


def test_no_torch_on_12_is_offered_for_a_gpu_that_none_runs_on(bench):
    k80 = Gpu("K80", "nvidia", type(T4.capability)(3, 7))

    assert "--torch" not in refusal(bench.check, "2.0.1 cu117", [k80])


@pytest.mark.parametrize(
    ("flags", "added"),
    [
        (["-c", "-I/home/me/research/include"], True),
        (["-c", "-gencode", "arch=compute_80,code=sm_80"], False),
        (["-c", "-arch=sm_80"], False),
        (["-c", "--generate-code=arch=compute_80,code=sm_80"], False),
        (["-ptx"], False),
    ],
)
def test_targets_are_added_only_where_none_are_given(bench, flags, added):
    toolkit(bench.system / "cuda", "12.6")
    variables = bench.variables(gpus=[T4, H100])
    targets = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_90,code=sm_90"]

    call = Call(variables["CUDACXX"], "-ccbin", "mine", *flags, "a *.cu")

    assert call.arguments == ["-ccbin", "mine", *flags, "a *.cu", *(targets if added else [])]
    assert (variables["TORCH_CUDA_ARCH_LIST"], variables["FORCE_CUDA"]) == ("7.5;9.0", "1")


def test_the_wheels_headers_and_libraries_reach_the_compilers(bench):
    toolkit(bench.system / "cuda", "12.6")
    program(bench.system / "cuda/lib64/libcurand.so.10", "")
    for file in ("__init__.py", "cublas/include/cublas.h", "cublas/lib/libcublas.so.12"):
        program(bench.site / "nvidia" / file, "")
    program(bench.site / "torch/lib/libcudart-9335f6a2.so.12", "")
    variables = bench.variables()

    for compiler in ("CUDACXX", "CXX", "CC"):
        expected = [bench.system / "cuda/include", bench.site / "nvidia/cublas/include"]
        assert Call(variables[compiler]).includes == expected
    assert Call(variables["CXX"], "a b.o", "-lcublas", "-lcudart", "-lcurl").arguments == [
        "a b.o",
        *(f"-L{bench.site}/nvidia/cublas/lib", "-l:libcublas.so.12"),
        *(f"-L{bench.site}/torch/lib", "-l:libcudart-9335f6a2.so.12"),
        "-lcurl",
    ]
    assert "-rpath" in Call(variables["CXX"], "-lcurand").arguments


def test_the_toolkits_path_may_have_spaces_and_the_temporary_folders_may_not(bench):
    nvcc = toolkit(bench.system / "cuda 12", "12.6")
    assert bench.chosen()[0] == nvcc

    bench.scratch = Root(bench.scratch.make_folder("with space"))

    assert "Set TMPDIR" in refusal(bench.variables)


def test_an_activation_serves_while_it_has_its_nvcc_and_the_gpus_targets(bench):
    nvcc = toolkit(bench.system / "cuda", "12.6")
    variables = bench.toolchain().activation_variables(bench.prefix)

    assert bench.toolchain().is_served_by(variables)
    assert not bench.toolchain(gpus=[H100]).is_served_by(variables)
    nvcc.unlink()
    assert not bench.toolchain().is_served_by(variables)


def test_activation_lasts_and_does_not_find_itself(bench, monkeypatch):
    nvcc = toolkit(bench.system / "cuda", "12.6")
    variables = bench.toolchain().activation_variables(bench.prefix)
    headers = program(bench.site / "nvidia/cublas/include/cublas.h", "").parent
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{variables['_ENVBUILD_PATH']}:{bench.bin}")

    assert bench.toolchain().activation_variables(bench.prefix) == variables
    assert (Call("nvcc").program, Call(variables["CXX"]).program) == (nvcc, bench.bin / "g++")
    assert headers in Call("nvcc").includes
    assert Path(variables["CUDA_HOME"]).is_relative_to(load_settings().data_dir)


def test_activation_for_another_torch_leaves_the_earlier_compilers(bench):
    nvcc = toolkit(bench.system / "cuda-12", "12.6")
    toolkit(bench.system / "cuda-13", "13.2")
    earlier = bench.toolchain().activation_variables(bench.prefix)

    bench.toolchain(CUDA_13).activation_variables(bench.prefix)

    assert Call(earlier["CUDACXX"]).program == nvcc


def test_activation_needs_a_cuda_torch_and_a_plain_data_folder(bench):
    spaced = bench.toolchain(**{"data-dir": bench.folder / "my data"})

    assert bench.toolchain("2.9.0 cpu").activation_variables(bench.prefix) == {}
    assert "ENVBUILD_DATA_DIR" in refusal(spaced.activation_variables, bench.prefix)


@pytest.mark.parametrize("shell", [name for name, path in SHELLS.items() if path])
def test_the_guard_extends_the_path_once_and_takes_it_back(tmp_path, shell):
    entry, kind = "/opt/my [cuda]/bin", "fish" if shell == "fish" else "sh"
    guard.install_guard(tmp_path, guard.write_conda_hooks, {"_ENVBUILD_PATH": entry})
    source = f"{'source' if kind == 'fish' else '.'} {tmp_path}/etc/conda"
    on, off = (f"{source}/{hook}.d/envbuild.{kind}" for hook in ("activate", "deactivate"))
    script = f"{PRINTENV} PATH; {on}; {on}; {PRINTENV} PATH; {off}; {PRINTENV} PATH"

    before, active, after = subprocess.check_output([shell, "-c", script], text=True).splitlines()

    assert (active, after) == (f"{entry}:{before}", before)


def test_on_windows_the_machines_nvcc_is_used_as_it_is(bench, monkeypatch):
    toolchain = bench.toolchain()
    home = toolkit(bench.system / "cuda", "12.6").parents[1]
    program(bench.bin / "cl", "")
    monkeypatch.setattr(
        "envbuilder.install.compiling.toolchain.sys", SimpleNamespace(platform="win32")
    )

    variables = toolchain.build_variables(["ops"], bench.prefix, bench.scratch, cuda=True)
    shutil.rmtree(home)

    assert (variables["CUDA_HOME"], "CXX" in variables) == (str(home), False)
    said = refusal(toolchain.check, ["ops"], bench.prefix, cuda=True)
    assert "Install the CUDA 12.6 toolkit" in said
