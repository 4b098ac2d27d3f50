"""Which file is read when names differ in case, or are for different machines."""

import pytest

from envbuilder import api
from envbuilder.config.settings import load_settings
from envbuilder.project.draft import MAX_ENTRIES
from tests.project.views import lines


@pytest.mark.parametrize(
    ("cpu", "gpu"),
    [
        ("environment_cpu.yml", "environment_gpu.yml"),
        ("requirements-nogpu.txt", "requirements-cu118.txt"),
        ("requirements/cpu.txt", "requirements/cuda.txt"),
    ],
)
def test_the_file_is_the_one_for_the_machine(folder, cpu, gpu):
    (folder / "requirements").mkdir()
    for name in (cpu, gpu):
        (folder / name).write_text("dependencies: [six]" if name.endswith("yml") else "six")

    def read(**options):
        return api.plan(folder, **options)["project"]["file"]

    assert read(gpu="t4") == gpu
    assert read(gpu="none") == read(gpu="t4", variant="cpu") == cpu


def test_a_packaging_file_is_read_whole_in_any_case(load, folder):
    text = '[project]\nrequires-python = ">=3.11"\n[tool.envbuild]\ntorch = "2.6"'
    project = load({"pyproject.TOML": text, "requirements.txt": "six"})
    assert (str(project.python), load_settings(project=folder).torch) == (">=3.11", "2.6")


@pytest.mark.parametrize("scheme", ["git+git", "git"])
def test_gits_own_protocol_becomes_https(load, scheme):
    project = load(f"{scheme}://example.org:9418/a/b.git@v1#egg=b")
    assert lines(project) == ["b @ git+https://example.org/a/b.git@v1"]
    assert "https" in project.changes[0].reason


@pytest.mark.parametrize(
    ("name", "head", "entry"),
    [
        ("requirements.txt", "", "p{}\n"),
        ("requirements.txt", "", "-f https://example.org/{}\n"),
        ("environment.yml", "dependencies:\n", "- p{}\n"),
        ("pyproject.toml", "[tool.poetry.dependencies]\n", "p{} = '^1'\n"),
    ],
)
def test_the_number_of_requirements_is_bounded(refusal, name, head, entry):
    text = head + "".join(entry.format(number) for number in range(MAX_ENTRIES + 1))
    assert "over the limit of 10,000 requirements" in refusal({name: text})
