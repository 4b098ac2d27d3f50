"""Sparing each new environment the compilation of torch, which takes longer than a warm install.

Nothing depends on it: Python compiles whatever is missing. So a failure here is not reported.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuilder.util import process

TOOL = Path(__file__).with_name("bytecode_script.py")


@dataclass(frozen=True)
class Bytecode:
    python: Path
    cache_dir: Path

    def restore(self, packages: Sequence[str] = ()) -> None:
        """Put in place what the cache has. Failing that, compile what the packages import."""
        self._run("restore", *packages)

    def save(self) -> None:
        """Keep what has been compiled, which after the checks is what is really imported."""
        self._run("save")

    def _run(self, action: str, *packages: str) -> None:
        process.run([self.python, "-I", TOOL, action, self.cache_dir / "bytecode", *packages])
