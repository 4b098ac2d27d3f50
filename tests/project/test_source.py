import pytest

from envbuilder.project.source import Source, locate
from envbuilder.util.errors import InputError


@pytest.mark.parametrize(
    ("argument", "repository", "ref"),
    [
        ("https://example.org/a/tool", "https://example.org/a/tool", None),
        (
            "git+https://me:x@example.org/tool.git@fix/1",
            "https://me:x@example.org/tool.git",
            "fix/1",
        ),
        ("ssh://git@example.org:22/a/tool.git@v1", "ssh://git@example.org:22/a/tool.git", "v1"),
        ("git@example.org:a/tool.git@v1", "git@example.org:a/tool.git", "v1"),
        ("file:///srv/tool/", "file:///srv/tool/", None),
    ],
)
def test_a_git_url(argument, repository, ref):
    assert locate(argument) == Source("tool", repository=repository, ref=ref)


@pytest.mark.parametrize(
    "argument",
    ["", "absent", "x" * 5000, "ext::sh -c x", "ssh://-oProxyCommand=x/a", "https://a.org/b@--x"],
    ids=lambda text: text[:30],
)
def test_what_names_nothing_is_refused(argument):
    with pytest.raises(InputError):
        locate(argument)


def test_an_existing_path_wins_over_a_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate("yolov5").recipe.name == "yolov5"
    (tmp_path / "yolov5").mkdir()
    assert locate("yolov5") == Source("yolov5", tmp_path / "yolov5")


def test_a_misspelt_recipe_gets_a_hint():
    with pytest.raises(InputError) as caught:
        locate("yolo5")
    assert "yolov5" in caught.value.hint


@pytest.mark.parametrize("name", ["deps.txt", "requirements/gpu.txt", "pyproject.toml"])
def test_a_file_belongs_to_its_project(folder, name):
    (folder / "requirements").mkdir()
    (folder / name).write_text("[tool.other]\nrecipe = 'x'")
    assert locate(str(folder / name)) == Source("demo", folder, folder / name)
