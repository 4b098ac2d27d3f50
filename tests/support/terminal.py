"""Running envbuild as someone at a terminal does."""

import os
import subprocess
import sys

from tests.support.torch import ROOT, Run


def on_terminal(*arguments, typed="", env=None, cwd=None):
    """Type the text ahead, and return all that the terminal showed as standard output."""
    keyboard, terminal = os.openpty()
    child = subprocess.Popen(
        [sys.executable, "-m", "tests.support.launcher", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        cwd=cwd,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    shown = b""
    with child, os.fdopen(keyboard, "r+b", buffering=0) as screen:
        screen.write(typed.encode() + b"\x04")  # Ctrl-D, so that one question more cannot hang.
        try:
            while chunk := screen.read(4096):
                shown += chunk
        except OSError:  # Linux says so when the last writer has gone.
            pass
    return Run(child.returncode, shown.decode(errors="replace"), "")
