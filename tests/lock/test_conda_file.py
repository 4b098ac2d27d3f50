import json

import pytest

from envbuilder.lockfile import conda_file
from envbuilder.util.errors import InputError


def package_at(url):
    package = {"name": "a", "version": "1", "url": url, "hash": {"md5": "0" * 32}}
    text = json.dumps({"package": [{**package, "dependencies": {}}]})
    return conda_file.parse(text, (), "conda-lock.yml").packages[0]


@pytest.mark.parametrize("epoch", ["1!", "1%21"])
def test_an_archive_is_named_as_conda_names_it(epoch):
    package = package_at(f"https://host.test/main/linux-64/x264-{epoch}164.3-h1_2.tar.bz2")

    assert conda_file.archive_name(package) == "x264-1!164.3-h1_2.tar.bz2"
    assert conda_file.plain_url(package.url).endswith("/linux-64/x264-1!164.3-h1_2.tar.bz2")


@pytest.mark.parametrize("name", ["..", "a%2F..%2Fb.conda", "a\\..\\b.conda", "urls.txt"])
def test_a_lock_names_only_archives_in_the_cache(name):
    with pytest.raises(InputError, match="is not a conda-lock file"):
        package_at(f"https://host.test/main/linux-64/{name}")
