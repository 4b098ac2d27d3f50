"""What the digest of a project's inputs follows in a local package."""

import pytest

from envbuilder.lockfile.inputs import inputs_digest
from envbuilder.project.load import Selection, load_project
from envbuilder.project.source import locate

DYNAMIC = "[tool.setuptools.dynamic]\n"
WAYS = {
    "setuptools": ("pyproject.toml", DYNAMIC + 'dependencies.file = "deps"', "deps"),
    "an extra": ("pyproject.toml", DYNAMIC + 'optional-dependencies.a.file = ["a b"]', "a b"),
    "setup.cfg": ("setup.cfg", "[options]\ninstall_requires = file: deps.txt", "deps.txt"),
    "a plug-in": ("pyproject.toml", '[tool.hatch.hook]\nfiles = ["deps.in"]', "deps.in"),
    "code": ("setup.py", 'setup(install_requires=read(f"reqs/{x}.txt"))', "reqs/base.txt"),
}


@pytest.mark.parametrize("place", ["./sub", ".#subdirectory=sub"])
@pytest.mark.parametrize(("packaging", "text", "listing"), WAYS.values(), ids=WAYS)
def test_it_follows_requirements_and_not_their_layout(
    tmp_path, catalog, packaging, text, listing, place
):
    (tmp_path / "sub/reqs").mkdir(parents=True)
    (tmp_path / "requirements.txt").write_text(f"sub @ {place}")
    (tmp_path / "sub" / packaging).write_text(f"{text}\n# LICENSE.txt\n")

    def digest(requirements, licence="All rights reserved."):
        (tmp_path / "sub" / listing).write_text(requirements)
        (tmp_path / "sub/LICENSE.txt").write_text(licence)
        return inputs_digest(load_project(locate(str(tmp_path)), Selection(), catalog))

    assert digest("plots\nfonts") == digest("# mine\nFonts\nplots", "Do as you like.")
    assert digest("plots\nfonts") != digest("plots<2\nfonts")
