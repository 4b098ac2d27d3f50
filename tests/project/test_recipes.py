import ast

import pytest

from envbuilder.project.load import Selection, load_project
from envbuilder.project.recipes import read_recipe, shipped_names, shipped_recipes
from envbuilder.project.source import Source, locate
from envbuilder.util.errors import InputError
from tests.project.views import lines

RECIPE = """format = 1
[recipe]
name = "mine"
repository = "https://example.org/mine"
commit = "v1"
python = ">=3.9"
requirements = ["torch", "six"]
caps = ["numpy<2"]
notes = ["Inference only."]
install-project = true
variables = { DATA = "{source}/data", MODE = "x" }
[smoke]
code = "pass"
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "any.toml"
    path.write_text(RECIPE)
    return path


@pytest.mark.parametrize("recipe", shipped_recipes(), ids=lambda recipe: recipe.name)
def test_a_shipped_recipe_is_whole(recipe, catalog):
    assert recipe.name in shipped_names()
    assert recipe.summary
    ast.parse(recipe.smoke.code, feature_version=(3, 7))
    assert load_project(locate(recipe.name), Selection(), catalog).dependencies


def test_a_users_recipe_without_its_checkout(path, catalog):
    source = locate(str(path))
    assert (source.folder, source.repository, source.ref) == (
        None,
        "https://example.org/mine",
        "v1",
    )
    project = load_project(source, Selection(), catalog)
    assert (project.name, lines(project)) == ("mine", ["torch", "six"])
    assert [str(cap.requirement) for cap in project.constraints] == ["numpy<2"]
    assert (str(project.python), project.notes) == (">=3.9", ("Inference only.",))
    assert project.variables == {"MODE": "x"}


def test_a_checkout_that_declares_nothing_takes_the_recipes_list(path, folder, catalog):
    (folder / "setup.py").write_text("setup(name='mine')")
    project = load_project(Source("mine", folder, recipe=read_recipe(path)), Selection(), catalog)
    assert lines(project) == ["torch", "six", f"mine @ {folder.as_uri()}"]
    assert project.variables["DATA"] == f"{folder}/data"


def test_a_checkout_keeps_its_own_requirements_and_gains_the_recipe(load):
    shared = {"requirements.txt": "torch", "models/yolo.py": "", "utils/loss.py": ""}
    assert load(shared).recipe is None  # YOLOv7 has these too.
    project = load({"models/yolov5s.yaml": ""})
    assert (project.recipe.name, lines(project)) == ("yolov5", ["torch"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("format = 1", "", "does not state a format version"),
        ("format = 1", "format = 2", "Upgrade envbuild"),
        ("caps", "cap", "any.toml:8: 'recipe.cap' is not a key of a recipe. Did you mean caps?"),
        ('"mine"', '"../x"', "any.toml:3: a recipe needs a name"),
        ("https://example.org/mine", "--upload-pack=x", "any.toml:4: repository must be"),
        ('"v1"', '"--force"', "any.toml:5: "),
        ('">=3.9"', "3.9", "any.toml:6: recipe.python must be text"),
        ('"six"', '"six=1"', "any.toml:7: 'six=1' is not a valid requirement"),
        ("MODE", '"A B"', "any.toml:11: "),
        ('"pass"', '""', "any.toml:12: [smoke] has no code"),
    ],
)
def test_a_bad_recipe(path, old, new, said):
    path.write_text(RECIPE.replace(old, new))
    with pytest.raises(InputError) as caught:
        locate(str(path))
    assert said in f"{caught.value.message} {caught.value.hint}"
