"""The packages, projects and requests that the recorder gives to a release."""

import hashlib
import io
import json
import tarfile

from tests.catalog.indexes import torch_wheel as measurable_torch_wheel
from tests.support.torch import torch_wheel, vision_wheel
from tests.support.wheels import source_tree, wheel

PYTHON = "3.11"
CATALOG_BUILDS = {("2.13.0", "cu130"), ("2.14.1", "cpu"), ("2.14.1", "cu126"), ("2.14.1", "cu130")}

RECIPE = '''format = 1

[recipe]
name = "segmenter"
summary = "A recipe with every key"
repository = "https://example.org/lab/segmenter"
commit = "v2.1"
markers = ["segmenter/net.py"]
python = ">=3.9"
requirements = ["torch>=2.0", "torchvision", "alpha"]
caps = ["alpha<1.1"]
notes = ["Export is not covered."]
install-project = false

[recipe.variables]
SEGMENTER_MODE = "fast"
SEGMENTER_DATA = "{source}/data"

[smoke]
name = "one forward pass"
code = """
import alpha

result = "alpha " + alpha.__version__
"""

[smoke.variables]
SEGMENTER_OUT = "{scratch}/out"
'''
_TARGETS = """[targets.cluster]
gpu = ["v100", "a100"]
driver = "535.183.01"
glibc = "2.28"

[targets.cloud]
instance = "g5.xlarge"

[targets.node]
machine = "node.json"

[targets.laptop]
platform = "linux-x86_64"
"""
_REQUIREMENTS = """-r base.txt
-c constraints.txt
torch==2.14.1+cu126
torchvision
beta[fast]>=1.0,<3 ; python_version >= "3.8"
windows-only ; sys_platform == "win32"
"""
_PYPROJECT = """[project]
name = "app"
version = "1.0"
requires-python = ">=3.10,<4"
dependencies = ["torch>=2.13", "alpha~=1.0"]
optional-dependencies.vision = ["torchvision"]

[dependency-groups]
dev = ["beta"]
"""
_POETRY = """[tool.poetry]
name = "app"
version = "1.0"
package-mode = false

[tool.poetry.dependencies]
python = "^3.10"
torch = "^2.13"
alpha = "~1.0"
beta = { version = ">=1.0 <3", extras = ["fast"], python = ">=3.9" }
pillow = "11.*"
runtime-part = "*"
windows-only = { version = "1.0", platform = "win32" }
"""
_ENVIRONMENT = """name: app
channels: [pytorch, nvidia, conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.14
  - pytorch-cuda=12.1
  - jq=1.7
  - pip
  - pip:
      - alpha>=1.0
"""
_SETUP = """from setuptools import setup

setup(name="app", python_requires=">=3.9", install_requires=["torch", "alpha!=1.1"])
"""
_PLAIN = {"requirements.txt": "torchvision\nalpha\n"}
_LOCAL = {f"local/{name}": text for name, text in source_tree("local", "1.0").items()}

# For each project: its files, the flags that say how to read it, and one `lock` for each entry of
# `locks`. Every lock is for PYTHON.
PROJECTS = {
    "requirements": {
        "files": {
            "requirements.txt": _REQUIREMENTS,
            "base.txt": "Alpha  # Any case.\n",
            "constraints.txt": "alpha<1.1\n",
        },
        "locks": [[]],
    },
    "targets": {
        "files": {**_PLAIN, "envbuild.toml": _TARGETS},
        "needs_machine_file": True,
        "locks": [["--all"]],
    },
    "described": {
        "files": _PLAIN,
        "needs_machine_file": True,
        "locks": [
            ["--gpu=v100", "--gpu=8.6", "--driver=535.183.01"],
            ["--gpu=none"],
            ["--instance=g4dn.xlarge"],
            ["--machine=node.json"],
        ],
    },
    "pyproject": {
        "files": {"pyproject.toml": _PYPROJECT},
        "flags": ["--extra=vision", "--group=dev", "--no-install-project"],
        "locks": [["--gpu=t4"]],
    },
    "poetry": {"files": {"pyproject.toml": _POETRY}, "locks": [["--gpu=t4"]]},
    "setup": {
        "files": {"setup.py": _SETUP},
        "flags": ["--no-install-project", "--with=beta"],
        "locks": [["--gpu=t4"]],
    },
    "local": {"files": {"requirements.txt": "torch\n-e ./local\n", **_LOCAL}, "locks": [[]]},
    "relaxed": {
        "files": {"requirements.txt": "torch\nalpha==0.5\n"},
        "locks": [["--gpu=t4", "--relax"]],
    },
    "dated": {"files": _PLAIN, "locks": [["--gpu=t4", "--as-of=2026-08-01"]]},
    "recipe": {"files": {"recipe.toml": RECIPE}, "flags": ["recipe.toml"], "locks": [["--gpu=t4"]]},
    "conda": {"files": {"environment.yml": _ENVIRONMENT}, "locks": [[]]},
    "conda-relaxed": {
        "files": {
            "environment.yml": _ENVIRONMENT.replace("jq=1.7", "jq=0.1"),
            "envbuild.toml": '[targets.old]\ngpu = "v100"\n',
        },
        "locks": [["--all", "--relax", "--as-of=2026-12-01"]],
    },
    "conda-as-venv": {
        "files": {"environment.yml": _ENVIRONMENT},
        "flags": ["--backend=venv"],
        "locks": [["--gpu=t4"]],
    },
}

# Environments to keep: a project from above, and the flags of `create`.
ENVIRONMENTS = {
    "plain": ["dated", "--no-lock"],
    "locked": ["requirements", "--locked"],
    "target": ["targets", "--target=cluster"],
    "every-wish": [
        *("relaxed", "--no-lock", "--gpu=v100", "--torch=>=2.13,<2.15", "--variant=cu126"),
        *("--as-of=2026-12-01", "--relax", "--force", "--torch-index=http://mirror.invalid"),
    ],
    "recipe": ["recipe", "recipe.toml", "--no-lock", "--torch-index=pypi"],
}


def index_files():
    """Return the content of each file of the two indexes and the channel, by its path."""
    wheels = {
        "simple": [
            *(wheel(name, "1.0") for name in ("alpha", "runtime-part", "windows-only", "gamma")),
            wheel("alpha", "1.1"),
            wheel("beta", "2.0", requires=["gamma; extra == 'fast'"]),
            wheel("pillow", "11.0"),
            wheel("pip", "25.0"),
            *(torch_wheel(version, "cu130", labelled=False) for version in ("2.13.0", "2.14.1")),
            *(vision_wheel(version) for version in ("2.13.0", "2.14.1")),
            measurable_torch_wheel("2.13.9", "cu130"),  # No shipped catalog has this release.
        ],
        "whl/cu126": [torch_wheel("2.14.1", "cu126"), vision_wheel("2.14.1", "+cu126")],
        "whl/cu130": [measurable_torch_wheel("2.13.9+cu130")],
        "whl/cpu": [torch_wheel("2.14.1", "cpu"), vision_wheel("2.14.1", "+cpu")],
    }
    files = {f"{place}/{w.filename}": w.data for place, listed in wheels.items() for w in listed}
    return files | _channel_files()


def _channel_files():
    # The Python is the test's own. With pyvenv.cfg beside it, it takes the prefix for its home.
    # Like conda's, it names that prefix in its configuration.
    post_link = (
        'host=$(readlink "$(command -v host-python)")\n'
        'ln -s "$host" "$PREFIX/bin/python"\n'
        'printf "home = %s\\ninclude-system-site-packages = false\\n" "${host%/*}"'
        ' >"$PREFIX/bin/pyvenv.cfg"\n'
        f'site="$PREFIX/lib/python{PYTHON}/site-packages"\n'
        'mkdir -p "$site"\n'
        "echo \"import sysconfig; sysconfig.get_config_vars()['LIBDIR'] = '$PREFIX/lib'\""
        ' >"$site/prefix.pth"\n'
    )
    packages = [
        _conda_package("python", f"{PYTHON}.1", "0_cpython", "bin/.python-post-link.sh", post_link),
        _conda_package("pip", "25.0", "0", "share/pip.txt", "pip\n"),
        _conda_package("jq", "1.7", "0", "share/jq.txt", "jq\n"),
    ]
    files = {f"forge/linux-64/{name}": data for name, data, _ in packages}
    listed = {name: record for name, _, record in packages}
    for subdir, records in (("linux-64", listed), ("noarch", {})):
        repodata = {"info": {"subdir": subdir}, "packages": records, "packages.conda": {}}
        files[f"forge/{subdir}/repodata.json"] = json.dumps(repodata, indent=2).encode() + b"\n"
    return files


def _conda_package(name, version, build, path, text):
    """Return the file name, the content and the channel's record of a package of one file."""
    record = {"name": name, "version": version, "build": build, "build_number": 0}
    record |= {"depends": [], "subdir": "linux-64", "timestamp": 1577880000000}
    entry = {"_path": path, "path_type": "hardlink", "size_in_bytes": len(text)}
    entry["sha256"] = hashlib.sha256(text.encode()).hexdigest()
    members = {
        path: text,
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [entry]}),
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        for member_name, content in members.items():
            member = tarfile.TarInfo(member_name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content.encode()))
    data = archive.getvalue()
    record |= {kind: hashlib.new(kind, data).hexdigest() for kind in ("md5", "sha256")}
    return f"{name}-{version}-{build}.tar.bz2", data, {**record, "size": len(data)}
