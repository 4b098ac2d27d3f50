import json

import pytest

from envbuilder.install.installed import read_conda_packages, read_wheels

GIT = {"vcs": "git", "commit_id": "abc"}


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        ({}, "my-tool==1.0"),
        ({"url": 3}, "my-tool==1.0"),
        ({"url": "file:///a", "vcs_info": {"vcs": "git"}}, "my-tool==1.0"),
        ({"url": "file:///a.whl", "archive_info": {}}, "my-tool @ file:///a.whl"),
        ({"url": "file:///a", "dir_info": {"editable": True}}, "-e file:///a"),
        (
            {"url": "file:///a", "vcs_info": GIT, "subdirectory": "b"},
            "my-tool @ git+file:///a@abc#subdirectory=b",
        ),
    ],
)
def test_a_wheel_is_asked_for_where_it_came_from(tmp_path, origin, line):
    info = tmp_path / "my_tool-1.0.dist-info"
    info.mkdir()
    (info / "direct_url.json").write_text(json.dumps(origin))

    assert [wheel.requirement_line() for wheel in read_wheels(tmp_path)] == [line]


def test_a_conda_package_is_asked_for_in_condas_way(tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/my-tool-1.0-cpu_0.json").write_text('{"files": []}')

    (package,) = read_conda_packages(tmp_path)

    assert (package.requirement_line(), package.build) == ("my-tool=1.0", "cpu_0")
