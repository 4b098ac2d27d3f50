"""Real venvs with packages laid out as pip and conda lay them out."""

import io
import json
import os
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools.uv import run_uv
from envbuilder.util.progress import Progress
from envbuilder.verify.integrity import check_integrity
from envbuilder.verify.runner import ProbeJob, run_probe
from tests.support.wheels import wheel

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the layout is POSIX's")
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
LAUNCHER = "import sys\nfrom tool import main\nsys.exit(main())\n"


class Environment:
    def __init__(self, prefix):
        self.prefix = prefix

    @property
    def site(self):
        return self.prefix / SITE

    def pip(self, name, version="1.0", *, installer="pip", site=None, **options):
        site = site or self.site
        with zipfile.ZipFile(io.BytesIO(wheel(name, version, **options).data)) as archive:
            archive.extractall(site)
            paths = [site / member for member in archive.namelist()]
        (paths[-1].parent / "INSTALLER").write_text(f"{installer}\n")
        return paths

    def conda(self, name, version="1.0", *, depends=(), python_name=None, extra=(), **options):
        paths = self.pip(python_name or name, version, **{"installer": "conda", **options})
        for member in extra:
            paths.append(self.prefix / member)
            paths[-1].parent.mkdir(parents=True, exist_ok=True)
            paths[-1].write_text("content")
        sizes = {str(path.relative_to(self.prefix)): path.stat().st_size for path in paths}
        details = [{"_path": path, "size_in_bytes": size} for path, size in sizes.items()]
        listing = {"depends": depends, "files": list(sizes), "paths_data": {"paths": details}}
        (self.prefix / "conda-meta").mkdir(exist_ok=True)
        (self.prefix / f"conda-meta/{name}-{version}-h0_0.json").write_text(json.dumps(listing))

    def uninstall(self, name):
        for folder in (self.site / name, *self.site.glob(f"{name}-*.dist-info")):
            shutil.rmtree(folder)

    def move(self, name):
        self.prefix = self.prefix.rename(self.prefix.with_name(name))

    def check(self, name, **variables):
        job = ProbeJob(self.prefix / "bin/python", variables)
        checks = check_integrity(job, run_probe(job, "cpu", 0, Progress()).facts)
        (check,) = (check for check in checks if check.name == name)
        return check


@pytest.fixture
def env(tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)
    return Environment(tmp_path / "my env")


def is_warning(check):
    return (check.status, check.problem) == ("skipped", "error")


def test_a_moved_environment_fails_until_it_is_back(env):
    old = env.prefix
    env.move("renamed")

    check = env.check("location")

    assert (check.status, check.kind) == ("failed", "moved")
    assert f"its activation script still names {old}" in check.detail
    env.move(old.name)
    assert env.check("location").status == "passed"


def test_a_copy_fails_since_it_activates_the_original(env):
    copy = shutil.copytree(env.prefix, env.prefix.with_name("copy"), symlinks=True)

    assert Environment(copy).check("location").status == "failed"


def test_a_link_to_or_from_the_old_place_is_no_move(env, tmp_path):
    (tmp_path / "link").symlink_to(env.prefix)
    assert Environment(tmp_path / "link").check("location").status == "passed"

    old = env.prefix
    env.move("elsewhere")
    old.symlink_to(env.prefix)
    assert env.check("location").status == "passed"


@pytest.mark.parametrize("start", ["#!{}\n", "#!/bin/sh\n'''exec' \"{}\" \"$0\" \"$@\"\n' '''\n"])
def test_a_launcher_shows_the_move_where_activation_does_not(env, start):
    (env.prefix / "bin/activate").unlink()
    (env.prefix / "bin/tool").write_text(start.format(env.prefix / "bin/python") + LAUNCHER)
    (env.prefix / "bin/mine").write_text(f"#!/usr/bin/python3\n{LAUNCHER}")
    assert env.check("location").status == "passed"

    env.move("renamed")

    assert "bin/tool still names" in env.check("location").detail


@pytest.mark.parametrize(("flags", "status"), [((), "failed"), (("--relocatable",), "passed")])
def test_only_a_relocatable_venv_of_uv_may_move(tmp_path, flags, status):
    env = Environment(tmp_path / "it's here")
    arguments = ["venv", "--no-project", f"--python={sys.executable}", *flags, str(env.prefix)]
    assert run_uv(arguments, load_settings()).ok
    assert env.check("location").status == "passed"

    env.move("renamed")

    assert env.check("location").status == status


def test_a_removed_requirement_fails_and_is_named(env):
    env.pip("plots", requires=["tables>=1", "gui; extra == 'gui'", "old; python_version < '3'"])
    env.pip("tables")
    env.pip("tables-stubs")
    assert env.check("requirements").status == "passed"

    env.uninstall("tables")

    check = env.check("requirements")
    assert (check.status, check.wheels) == ("failed", ("tables>=1",))
    assert "plots requires tables>=1" in check.detail


def test_what_a_requested_extra_requires_counts(env):
    env.pip("torch", requires=["toolkit[blas]"])
    env.pip("toolkit", requires=["blas; extra == 'blas'", "fft; extra == 'fft'"])

    assert env.check("requirements").wheels == ("blas",)


def test_another_version_or_a_substitute_only_warns(env):
    env.pip("vision", requires=["numpy<2", "opencv-python"])
    env.pip("numpy", "2.1")
    env.pip("opencv-python-headless", files={"cv2/__init__.py": "x = 1"})

    check = env.check("requirements")

    assert is_warning(check)
    assert "numpy<2, and 2.1 is installed" in check.detail
    assert "opencv-python-headless takes its place" in check.detail


def test_a_requirement_may_be_met_anywhere_on_the_import_path(env, tmp_path):
    env.pip("plots", requires=["tables", "legacy"])
    env.pip("tables", site=tmp_path / "system")
    (tmp_path / "checkout/legacy.egg-info").mkdir(parents=True)
    (env.site / "paths.pth").write_text(f"{tmp_path}/system\n{tmp_path}/checkout\n")

    assert env.check("requirements").status == "passed"


@pytest.mark.parametrize("installer", ["conda", "pip"])
def test_a_conda_package_is_judged_by_condas_requirements_alone(env, installer):
    depends = ["__glibc >=2.17", "libblas >=3"]
    env.conda("plots", requires=["bundled-wheel"], depends=depends, installer=installer)
    env.conda("libblas")
    env.conda("py-opencv", python_name="cv2")
    env.pip("vision", requires=["opencv-python"])
    assert env.check("requirements").status == "passed"

    env.uninstall("libblas")

    assert env.check("requirements").conda == ("libblas",)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_conda_package_that_pip_has_replaced_is_judged_as_pips(env, version):
    env.conda("tables", files={"tables/old.py": "x = 1"})
    env.conda("plots", depends=["tables"])
    env.uninstall("tables")
    env.pip("tables", version)

    assert [env.check(name).status for name in ("requirements", "package files")] == ["passed"] * 2


def test_a_folder_of_libraries_that_is_gone_fails(env):
    env.pip("tables", files={"tables/_libs/a.so": "code", "tables/_libs/b.py": "x = 1"})
    shutil.rmtree(env.site / "tables/_libs")

    check = env.check("package files")

    assert (check.status, check.wheels) == ("failed", ("tables",))
    assert check.detail == "tables/_libs/a.so of tables 1.0 is gone, with 1 more"


@pytest.mark.parametrize("path", [f"{SITE}/six.py", "lib/libsix.so.1"])
def test_an_emptied_file_of_a_conda_package_fails(env, path):
    env.conda("six", files={"six.py": "x = 1"}, extra=["lib/libsix.so.1"])
    (env.prefix / path).write_text("")

    check = env.check("package files")

    assert (check.status, check.wheels, check.conda) == ("failed", (), ("six=1.0=h0_0",))
    assert "is empty" in check.detail


def test_what_images_strip_is_not_missed(env):
    spare = ["tests/test_a.py", "docs/conf.py", "__pycache__/a.pyc", "a.pyi", "include/a.h", "a.a"]
    env.pip("tables", files={f"tables/{name}": "content" for name in (*spare, "compiled.py")})
    env.conda("zlib", extra=["share/info/zlib.info"])
    for name in spare:
        (env.site / "tables" / name).unlink()
    (env.site / "tables/compiled.py").rename(env.site / "tables/compiled.pyc")
    shutil.rmtree(env.prefix / "share")

    assert env.check("package files").status == "passed"


def test_a_folder_above_the_environment_does_not_make_its_files_optional(tmp_path):
    venv.create(tmp_path / "tests/env", symlinks=True)
    env = Environment(tmp_path / "tests/env")
    env.pip("tables")[0].unlink()

    assert env.check("package files").status == "failed"


def test_a_data_file_that_is_gone_only_warns(env):
    env.pip("certs", files={"certs/roots.pem": "content"})
    (env.site / "certs/roots.pem").unlink()

    assert is_warning(env.check("package files"))


def test_packages_may_share_a_file_and_an_upgrade_may_leave_a_list_behind(env):
    env.pip("first", files={"shared/__init__.py": "x = 1", "shared/both.py": "x = 1"})
    env.pip("second", files={"shared/__init__.py": "", "shared/both.py": "x = 1000"})
    env.pip("tables", "1.0", files={"tables/old.py": "x = 1"})
    env.pip("tables", "2.0")
    (env.site / "tables/old.py").unlink()

    assert env.check("package files").status == "passed"


def test_damaged_metadata_is_no_crash(env):
    info = env.pip("tables", requires=["???", "a; os_name ~= 'x'", "b==1" + "0" * 5000])[-1].parent
    env.pip("b")
    os.mkfifo(env.prefix / "bin/pipe")
    (env.prefix / "conda-meta").mkdir()
    (env.prefix / "conda-meta/a-1-0.json").write_text('{"files": 3, "depends": 4}')
    (info / "RECORD").write_bytes(b"\xff\0,,\ntables/__init__.py,,x\n")

    assert env.check("package files").status == "passed"


def test_a_module_in_the_working_folder_does_not_run(env, tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)

    assert env.check("location").status == "passed"


def test_the_environment_that_runs_these_tests_is_whole():
    job = ProbeJob(Path(sys.executable))
    facts = run_probe(job, "cpu", 0, Progress()).facts

    checks = check_integrity(job, facts)

    assert checks
    assert [check for check in checks if check.status == "failed"] == []
