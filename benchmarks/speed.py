"""Time envbuild against pip and uv by hand, from an empty folder to a verified yolov5 environment.

Every route gets the same Python, torch and requirements, and ends with the same checks. Needs
Linux, the main index, an idle machine and about 20 GB of disk. docs/speed.md has the results.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from uv import find_uv_bin

from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.tools.pip import venv_python
from envbuilder.tools.pythons import Pythons
from envbuilder.util.containment import Root
from envbuilder.util.files import shipped_folder
from envbuilder.util.process import clean_environment
from envbuilder.util.progress import Progress
from envbuilder.verify.runner import ProbeJob
from envbuilder.verify.verification import run_verification

# envbuild's command line, which on leaving says the most memory that its own process had.
MEASURED = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from envbuilder.cli import main
main()
"""
QUICK = ("--help", "detect", "plan yolov5")


class Bench:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.session = prepare(Request("yolov5", torch_index="pypi"), Progress(), folder)
        self.plan, settings = self.session.plan(), self.session.context.settings
        self.python = Pythons(settings, Progress(), ensurepip=True).get(self.plan.python)
        mirror = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX") if settings.index_url else ()
        self.variables = {
            **clean_environment(),  # Which has no PYTHONDONTWRITEBYTECODE.
            **settings.network_variables(),
            **dict.fromkeys(mirror, settings.index_url),
            **dict.fromkeys(("ENVBUILD_CACHE_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR"), self.cache),
            "ENVBUILD_TORCH_INDEX": "pypi",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }
        if settings.index_url:
            self.variables["ENVBUILD_INDEX_URL"] = settings.index_url
        self.results = defaultdict(list)

    def run(self, *command, cwd=None):
        result = subprocess.run(
            command, env=self.variables, cwd=cwd or self.folder, capture_output=True, text=True
        )
        if result.returncode:
            sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
        return result

    def envbuild(self, *arguments, cwd=None):
        result = self.run(sys.executable, "-c", MEASURED, *arguments, cwd=cwd)
        self.results["memory"].append(int(re.search(r"VmHWM:\s*(\d+)", result.stderr)[1]) * 1024)
        return result.stdout

    def create(self, name, *, earlier=False):
        made = json.loads(self.envbuild("create", "yolov5", "--prefix", name, "--json"))
        assert made["earlier"] == earlier

    def by_hand(self, tool, name):
        python = venv_python(self.folder / name)
        if tool == "uv":
            self.run(find_uv_bin(), "venv", "--python", self.python, name)
            install = find_uv_bin(), "pip", "install", "--python", python
        else:
            self.run(self.python, "-m", "venv", name)
            install = python, "-m", "pip", "install"
        self.run(*install, f"torch=={self.plan.build.torch}", "torchvision")
        self.run(*install, *(str(d.requirement) for d in self.plan.project.dependencies))
        context, job = self.session.context, ProbeJob(python, smoke=self.plan.project.recipe.smoke)
        gpus = self.plan.inputs.gpus
        report = run_verification(
            job, context.here, gpus, context.catalog, Progress(), described=False
        )
        assert not report.failures, report.failures

    def time(self, case, work, *arguments, **options):
        os.sync()  # Or each case would pay for writing out the one before.
        started = time.perf_counter()
        work(*arguments, **options)
        self.results[case].append(time.perf_counter() - started)
        print(f"{case}: {self.results[case][-1]:.2f} s", file=sys.stderr)

    def disk(self):
        """Each hard-linked file counts once."""
        return int(self.run("du", "--summarize", "--block-size=1").stdout.split()[0])

    def empty(self):
        for path in self.folder.iterdir():
            Root(self.folder).remove(path)

    def round(self):
        self.time("cold", self.create, "first")
        before = self.disk()
        self.time("warm", self.create, "second")
        self.results["disk"].append(self.disk() - before)
        self.time("unchanged", self.create, "second", earlier=True)
        for command in QUICK * 3:
            self.time(command, self.envbuild, *command.split())
        locks = shutil.copytree(shipped_folder("lockfiles"), self.folder / "lockfiles")
        relock = "lock", "yolov5", "--all", "--upgrade", "--output=recipes"
        self.envbuild(*relock, cwd=locks)
        self.time("relock", self.envbuild, *relock, cwd=locks)
        self.empty()
        self.time("uv cold", self.by_hand, "uv", "first")
        self.time("uv warm", self.by_hand, "uv", "second")
        self.empty()
        self.time("pip cold", self.by_hand, "pip", "first")
        self.empty()

    def table(self):
        median = {case: statistics.median(values) for case, values in self.results.items()}

        def seconds(case):
            digits, values = 2 if median[case] < 1 else 1, self.results[case]
            return "{:.{n}f} s ({:.{n}f} to {:.{n}f})".format(
                median[case], min(values), max(values), n=digits
            )

        def against(case, tool):
            other = f"{tool} {case}"
            return f"{tool} {seconds(other)}", f"{median[case] / median[other]:.2f}"

        rows = [
            ("Case", "envbuild", "By hand", "Ratio", "Target"),
            ("---",) * 5,
            ("Empty cache", seconds("cold"), *against("cold", "uv"), "1.0"),
            ("", "", *against("cold", "pip"), "0.35"),
            ("A second environment", seconds("warm"), *against("warm", "uv"), "0.6"),
            ("Its new disk space", f"{median['disk'] / 1e6:.0f} MB", "", "", "300 MB"),
            ("`create` with nothing changed", seconds("unchanged"), "", "", "1 s"),
            *((f"`{command}`", seconds(command), "", "", "0.3 s") for command in QUICK),
            ("Relocking the shipped targets", seconds("relock"), "", "", "15 s"),
            ("Its own memory", f"{max(self.results['memory']) / 1e6:.0f} MB", "", "", "150 MB"),
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="where to work; by default the temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="envbuild-speed-", dir=options.folder) as folder:
        bench = Bench(Path(folder))
        for _ in range(options.rounds):
            bench.round()
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1]
    print(f"torch {bench.plan.build}, Python {bench.plan.python}, {bench.session.context.here}.")
    print(f"{len(os.sched_getaffinity(0))} cores of {processor}. Medians of {options.rounds}.\n")
    print(bench.table())


if __name__ == "__main__":
    main()
