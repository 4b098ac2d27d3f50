import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envbuilder.cli.completion import gpu_words
from envbuilder.commands.context import Context
from envbuilder.config.request import Request
from envbuilder.machine.names import match_gpu
from envbuilder.util.progress import Progress

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def offered(line, cwd):
    """What real fish shows for Tab at the end of the line."""
    if not shutil.which("fish"):
        pytest.skip("fish is not installed")
    script = f"envbuild completion fish | source; complete --do-complete '{line}'"
    output = subprocess.check_output(
        ["fish", "--no-config", "-c", script], env={**os.environ, "PATH": PATH}, cwd=cwd, text=True
    )
    return [line.partition("\t")[0] for line in output.splitlines()]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("envbuild cr", ["create"]),
        ("envbuild create --reb", ["--rebuild"]),
        ("envbuild create yolo", ["yolov5", "yolov7"]),
        ("envbuild create my", ["my-project/"]),
        ("envbuild plan --gpu rtx-409", ["rtx-4090", "rtx-4090-laptop"]),
        ("envbuild lock --target ", ["lab"]),
    ],
)
def test_tab_offers_the_right_words(line, words, tmp_path):
    (tmp_path / "my-project").mkdir()
    (tmp_path / "yolov5-env" / ".envbuild").mkdir(parents=True)
    (tmp_path / "envbuild.toml").write_text('[targets.lab]\ngpu = "t4"\n')

    assert offered(line, tmp_path) == words


def test_every_gpu_that_is_offered_names_its_own_target():
    context = Context.load(Request(), Progress())

    words = gpu_words(context)[1:]

    for word, model in zip(words, context.catalog.gpus, strict=True):
        if words.count(word) == 1:  # One name was sold with two chips.
            assert match_gpu(word, context.catalog).target == model.target, word
