"""A folder that stands in for a machine's /sys, /proc and /dev."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from envbuilder.machine.detect import detect
from envbuilder.machine.file import machine_from_json
from envbuilder.machine.host import Host
from envbuilder.machine.reading import Reading
from tests.support.driver import simulated_driver

NVIDIA, AMD, INTEL = "10de", "1002", "8086"
T4, V100, K80, H100, RTX_4090, RTX_5090 = "1eb8", "1db1", "102d", "2330", "2684", "2b85"
NO_LIBRARY = Reading("nvml", problems=("No NVML.",), installed=False)

# A process loads one NVML for life, so each simulated driver needs a process of its own.
_CHILD = """
import json, pathlib, sys

def forbid_sockets(event, arguments):
    assert not event.startswith("socket."), event

sys.addaudithook(forbid_sockets)
from envbuilder.catalog.store import load_catalog
from envbuilder.machine.detect import detect
from envbuilder.machine.host import Host
from envbuilder.machine.nvml import read_nvml
from envbuilder.machine.file import machine_to_json

root, environ, time_limit = json.loads(sys.argv[1])
host = Host(pathlib.Path(root), environ, "linux-x86_64", "2.35")
print(json.dumps(machine_to_json(detect(load_catalog(), host, lambda: read_nvml(time_limit)))))
"""


class System:
    def __init__(self, root, catalog):
        self.root = root
        self.catalog = catalog
        self.environ = {"PATH": str(root / "usr/bin")}
        self._cards = 0
        self._nodes = 0

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def card(self, device, *, vendor=NVIDIA, driver=None, kind="030200", address=None):
        """Cards take buses 1, 2 and so on, as the simulated driver's do."""
        self._cards += 1
        folder = f"sys/bus/pci/devices/{address or f'0000:{self._cards:02x}:00.0'}"
        for name, value in {"vendor": vendor, "device": device, "class": kind}.items():
            self.write(f"{folder}/{name}", f"0x{value}\n")
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def kernel_module(self, version):
        self.write("sys/module/nvidia/version", f"{version}\n")

    def container(self):
        self.write(".dockerenv")

    def kfd_node(self, device, gfx_version, gib=0, simds=192):
        folder = f"sys/class/kfd/kfd/topology/nodes/{self._nodes}"
        self._nodes += 1
        version = f"gfx_target_version {gfx_version}\n" if gfx_version is not None else ""
        self.write(
            f"{folder}/properties",
            f"cpu_cores_count 0\nsimd_count {simds}\n{version}device_id {int(device, 16)}\n",
        )
        self.write(f"{folder}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {gib << 30}\n")

    def smi(self, banner, *, status=0, rows=(), query_status=0, path="usr/bin/nvidia-smi"):
        """A scripted nvidia-smi. As the real one does, it refuses a field that it has not."""
        lines = ["#!/bin/sh", 'case "$1" in', f'"") echo {shlex.quote(banner)}; exit {status};;']
        if rows:
            fields = next(row for row in rows if isinstance(row, dict))
            text = "\n".join(r if isinstance(r, str) else ", ".join(r.values()) for r in rows)
            query = f"--query-gpu={','.join(fields)}"
            lines.append(f"{query}) echo {shlex.quote(text)}; exit {query_status};;")
        lines += ["*) echo 'Field is not a valid field to query.'; exit 2;;", "esac"]
        self.program(path, "\n".join(lines))

    def program(self, path, script):
        self.write(path, script).chmod(0o755)

    def host(self, **facts):
        return Host(
            self.root, self.environ, **{"platform": "linux-x86_64", "glibc": "2.35"} | facts
        )

    def detect(self, nvml=NO_LIBRARY, **facts):
        return detect(self.catalog, self.host(**facts), lambda: nvml)

    def detect_through_nvml(self, time_limit=60, **driver):
        """Detect in a child that loads a simulated driver, and may open no socket."""
        variables = simulated_driver(self.root / "simulated", **driver)
        arguments = json.dumps([str(self.root), self.environ, time_limit])
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, arguments],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if child.returncode or child.stderr:
            pytest.fail(child.stderr)
        return machine_from_json(json.loads(child.stdout), label="")


def targets(gpus):
    return [gpu.target for gpu in gpus]


def said(machine):
    return " ".join(machine.problems)
