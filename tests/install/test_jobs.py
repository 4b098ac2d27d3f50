"""How many compilers run at once."""

import os
import sys

import pytest

from envbuilder.install.compiling import jobs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
GIB = 2**30
NAMES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "NVCC_THREADS")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Describe a machine with 16 cores by its free memory and the files of its cgroups."""
    monkeypatch.setattr(jobs, "SYSTEM", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name in NAMES:
        monkeypatch.delenv(name, raising=False)

    def describe(free_gib, groups=None):
        files = {f"sys/fs/cgroup/{name}": text for name, text in (groups or {}).items()}
        files["proc/meminfo"] = f"MemFree: 1 kB\nMemAvailable:   {free_gib * 2**20} kB"
        files["proc/self/cgroup"] = "4:memory:/job/step\n3:cpu,cpuacct:/job\n0::/job/step"
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


@pytest.mark.parametrize(
    ("free", "groups", "expected"),
    [
        (500, {}, 16),
        (20, {}, 5),
        (1, {}, 1),
        (500, {"job/step/memory.max": "max", "job/step/memory.current": GIB}, 16),
        (500, {"job/memory.max": 13 * GIB, "job/memory.current": 4 * GIB}, 2),
        (500, {"memory.max": GIB, "memory.current": 2 * GIB}, 1),
        (
            500,
            {
                "memory/job/memory.limit_in_bytes": 16 * GIB,
                "memory/job/memory.usage_in_bytes": 16 * GIB,
                "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {12 * GIB}",
            },
            3,
        ),
    ],
)
def test_the_tightest_limit_holds(machine, free, groups, expected):
    machine(free, groups)

    assert jobs.job_variables(cuda=True) == dict(
        zip(NAMES, (*[str(expected)] * 2, "1"), strict=True)
    )


def test_cxx_alone_needs_less_memory(machine):
    machine(20)

    assert jobs.job_variables(cuda=False)["MAX_JOBS"] == "10"


@pytest.mark.usefixtures("machine")
def test_where_the_memory_is_not_known_the_cores_decide():
    assert jobs.job_variables(cuda=True)["MAX_JOBS"] == "16"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("MAX_JOBS", "40", {"CMAKE_BUILD_PARALLEL_LEVEL": "40", "NVCC_THREADS": "1"}),
        ("NVCC_THREADS", "4", {"MAX_JOBS": "2", "CMAKE_BUILD_PARALLEL_LEVEL": "2"}),
        ("MAX_JOBS", "many", {"CMAKE_BUILD_PARALLEL_LEVEL": "8", "NVCC_THREADS": "1"}),
    ],
)
def test_what_the_user_has_set_stays(machine, monkeypatch, name, value, expected):
    machine(32)
    monkeypatch.setenv(name, value)

    assert jobs.job_variables(cuda=True) == expected
