"""Putting a stored environment back, as its release would have built it in another folder.

A record's fingerprints cover the absolute prefix and the machine's Python, so a copy is not the
same environment. Three digests are therefore made again here, by the rules of record format 1:

- the request's, from the very text that the release hashed, with the folder replaced;
- the Python's, from the size and time of this machine's;
- the record's own.

The packages keep their sizes and times, and with them the fingerprints that the release took.
"""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.released.sandbox import read_json

NEUTRAL = Path("/tmp/envbuild-release")
"""The folder in which the samples were written."""


def stored_environment(samples, name):
    return samples / "environments" / name


def restore_environment(sandbox, name):
    """Return the prefix of the restored environment."""
    stored, prefix = stored_environment(sandbox.samples, name), sandbox.folder / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    subprocess.run(["tar", "-xzf", stored / "files.tar.gz", "-C", prefix], check=True)
    shutil.copytree(stored / ".envbuild", prefix / ".envbuild")

    def moved(text):
        return text.replace(str(NEUTRAL), str(sandbox.folder))

    path = prefix / ".envbuild/record.json"
    request = read_json(sandbox.samples / "environments.json")[name]["hashed_request"]
    record = read_json(path)
    assert record.pop("digest") == _digest(record)
    assert record["fingerprints"]["request"] == _hash(request)

    for file in (prefix / "pip.conf", prefix / "bin/activate"):
        file.write_text(moved(file.read_text("utf-8")), "utf-8")
    record = json.loads(moved(json.dumps(record)))
    record["fingerprints"]["request"] = _hash(moved(request))
    record["fingerprints"]["packages"]["Python"] = _python_fingerprint(prefix)
    path.write_text(json.dumps({**record, "digest": _digest(record)}, indent=2) + "\n")
    return prefix


def _python_fingerprint(prefix):
    facts = []
    for name in ("bin/python", "pyvenv.cfg"):
        status = (prefix / name).stat()
        facts += name, status.st_size, int(status.st_mtime)
    return _digest(_digest(facts), ["activate"])


def _digest(*values):
    return _hash(json.dumps(values))


def _hash(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]
