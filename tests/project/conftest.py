import textwrap

import pytest

from envbuilder.project.load import Selection, load_project
from envbuilder.project.source import locate
from envbuilder.util.errors import InputError


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "demo"
    path.mkdir()
    return path


@pytest.fixture
def load(folder, catalog):
    """Write files into the project's folder and load it. Plain text is requirements.txt."""

    def load(files, **selection):
        files = files if isinstance(files, dict) else {"requirements.txt": files}
        for name, content in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).removeprefix("\n").encode()
            path.write_bytes(content)
        return load_project(locate(str(folder)), Selection(**selection), catalog)

    return load


@pytest.fixture
def refusal(load):
    """The message and hint with which loading fails."""

    def refusal(files, **selection):
        with pytest.raises(InputError) as caught:
            load(files, **selection)
        return f"{caught.value.message} {caught.value.hint}"

    return refusal
