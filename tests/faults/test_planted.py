"""Whatever links and names a project and its `.venv` hold, no command changes anything outside.

`FUZZ_SCALE=20 FUZZ_SEED=1` searches further.
"""

import json
import os
import random
import shutil

import pytest

from tests.faults.bench import finish
from tests.image.channel import publish_python
from tests.support.files import exact_state, write_text
from tests.support.torch import PYTHON
from tests.support.wheels import wheel

pytestmark = pytest.mark.faults

SEED = int(os.environ.get("FUZZ_SEED", 0))
ROUNDS = 4 * int(os.environ.get("FUZZ_SCALE", 1))
SITE = f".venv/lib/python{PYTHON}/site-packages"
LOCK = f"linux-x86_64-torch2.14.1-cpu-py{PYTHON}"
OUTPUTS = (".venv", "lockfiles", "my-project-image")
ESCAPES = ("../../victim", "../victim", "../../victim/thesis.tex", "..", "")

# Names that stop a command at once if they are not what they should be. A round has few of them.
DECISIVE = (
    *(".venv/.envbuild-work", ".venv/.envbuild-work/previous", ".venv/.envbuild-work/shielded"),
    *(".venv/.envbuild-work/saving", ".venv/.envbuild", ".venv/lib", ".venv/bin", SITE),
    *("lockfiles", f"lockfiles/{LOCK}", "lockfiles/.envbuild-work/previous", "my-project-image"),
    *(".venv/.envbuild/record.json", "my-project-image/.envbuild-image.json"),
    *("my-project-image/lock", "my-project-image/bootstrap.sh"),
)
INCIDENTAL = (
    *(".venv/.envbuild-lock", ".venv/.envbuild-repair/scratch", ".venv/envbuild-saved"),
    *(f".venv/.envbuild-repair/saved/{escape.encode().hex() or 'zz'}" for escape in ESCAPES),
    *(".venv/.envbuild/lock", ".venv/.envbuild/constraints.txt", ".venv/pip.conf", ".venv/etc"),
    *(".venv/data", ".venv/share", ".venv/lib64", ".venv/.lock", ".venv/bin/activate"),
    *(".venv/.gitignore", ".venv/conda-meta", f"{SITE}/untidy", f"{SITE}/__pycache__"),
    *(f"lockfiles/{LOCK}/torch.txt", f"lockfiles/.{LOCK}.envbuild-old", "build", "x.egg-info"),
    *(f"lockfiles/.{LOCK}.envbuild-new", ".envbuild-work", ".envbuild-lock", ".envbuild-repair"),
    *(
        f".venv/{name}"
        for name in ("-rf", " ", "a\nb", "*", "...", os.fsdecode(b"\xff"), "x" * 255)
    ),
    *(
        f"{SITE}/{name}"
        for name in ("-.dist-info", "a\nb.pth.txt", os.fsdecode(b"\xfe-1.dist-info"))
    ),
)


def plant(rng, path, victim):
    """Put a link to the victim, or a folder with one, in the place of whatever is at the path."""
    if any(parent.is_symlink() or parent.is_file() for parent in path.parents):
        return
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    if rng.random() < 0.3:
        path = path / rng.choice(["planted", "bin", "lib", "stamp", "stamp-v1-0-2"])
    path.parent.mkdir(parents=True, exist_ok=True)
    target = victim / rng.choice([".", ".", "thesis.tex", "empty", "absent"])
    path.symlink_to(rng.choice([target, os.path.relpath(target, path.parent)]))


def claim_the_victims_files(project, victim):
    """Add packages whose lists of files lead out, by `..`, by a full path and through a link."""
    site = project / SITE
    (project / ".venv/way out").symlink_to(victim)
    files = [os.path.relpath(victim / "thesis.tex", site), victim / "bin", "../../../way out/lib"]
    write_text(site / "greedy-1.dist-info/RECORD", "".join(f"{file},,\n" for file in files))
    listing = {"files": ["../../victim/thesis.tex", "way out/thesis.tex"]}
    write_text(project / ".venv/conda-meta/greedy-1-0.json", json.dumps(listing))


@pytest.mark.parametrize("number", range(ROUNDS))
def test_no_command_changes_anything_outside(bench, number):
    rng, project, victim = random.Random(f"{SEED} {number}"), bench.project, bench.folder / "victim"
    for name in ("thesis.tex", "bin/tool", "lib/code.py", "previous/data", "manifest.json"):
        write_text(victim / name, "mine")
    (victim / "empty").mkdir()
    bench.server.add(wheel("untidy", "1.0", files={"untidy-1.0.data/data/data/table.csv": ""}))
    bench.succeed("create")
    bench.require("torchvision", "untidy")
    bench.break_torchvision(bench.prefix)
    if number % 2:
        claim_the_victims_files(project, victim)
    planted = rng.sample(DECISIVE, number % 3) + rng.sample(INCIDENTAL, len(INCIDENTAL) // 2)
    for name in planted:
        plant(rng, project / name, victim)
    allowed = (bench.cache, bench.temporary, *(project / name for name in OUTPUTS))
    # A stray lock file, wherever `verify` is pointed, is envbuild's to remove.
    allowed += (project / ".envbuild-lock",)
    before = exact_state(bench.folder, without=allowed)
    image = ("--gpu", "none", "--conda-channel", publish_python(bench.server))
    commands = [
        ("verify",),
        ("verify", project),
        ("doctor",),
        ("doctor", "--fix", "--yes"),
        bench.arguments("plan", ("--resolve",)),
        bench.arguments("lock", ()),
        bench.arguments("lock", ("--check",)),
        bench.arguments("image", image),
        bench.arguments("create", ()),
        ("cache", "prune"),
    ]
    rng.shuffle(commands)
    commands += [
        bench.arguments("create", ("--rebuild",)),
        ("cache", "clean"),
        ("catalog", "reset"),
    ]

    for command in commands:
        run = finish(bench.launch(*command, cwd=project))

        assert run.code != 70, run.said
        assert exact_state(bench.folder, without=allowed) == before, (command, planted)
