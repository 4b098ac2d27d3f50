"""The outcome of verification."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, cast

import msgspec

from envbuilder.util.files import shipped_table
from envbuilder.util.schema import Dotted, SystemText, matching
from envbuilder.verify.probe import CONVOLUTION, OPEN, verdict_of

Status = Literal["passed", "failed", "skipped"]
Verdict = Literal["gpu-verified", "inspected", "cpu-verified", "failed"]
Problem = Literal["busy", "machine", "wrong", "crash", "hang", "error"]

DRIVER = "driver"
"""The id of the check that fails when detection finds the driver broken."""

_GPU_ERRORS = Path(__file__).with_name("data") / "gpu_errors.toml"
_REPORT_START = re.compile(r'\{\s*"schema":')
# A torch that was built by hand can say anything of itself. What makes no sense is left out.
_FACT_TYPES: dict[str, Any] = {
    "site_packages": SystemText,
    "python": Dotted,
    "prefix": SystemText,
    "path": list[SystemText],
    "libdir": SystemText,
    "machine": str,
    "torch": Annotated[str, matching(r"(?a:[\w.+!-]{1,200})")],
    "torch_folder": SystemText,
    "cuda": Annotated[str, matching(r"[0-9]{1,2}\.[0-9](\..*)?")] | None,
    "hip": Annotated[str, matching(r"[0-9]{1,3}\.[0-9]{1,3}(\..*)?")] | None,
    "cudnn": int,
    "targets": list[Annotated[str, matching(r"sm_[1-9][0-9]{1,2}[af]?|(?!sm_).*")]],
    "libraries": list[SystemText],
}


@dataclass(frozen=True)
class Check:
    name: str
    """For people to read. Decisions rest on `id`."""
    device: str
    status: Status
    detail: str
    problem: Problem | None = None
    """What went wrong. A skipped check that has a problem is a warning."""
    id: str = ""
    """Which check this is: one of the ids in probe.py, or `DRIVER`. Others may have none."""

    @property
    def is_warning(self) -> bool:
        return self.status == "skipped" and self.problem is not None

    @property
    def on_gpu(self) -> bool:
        """Whether it ran on a GPU, and not on the CPU or by inspection."""
        return self.device.startswith(("cuda", "xpu", "mps"))

    def says(self, meaning: str) -> bool:
        """Return whether its error has any of the words of that list in `gpu_errors.toml`."""
        words = "|".join(shipped_table(_GPU_ERRORS)[meaning])
        return re.search(words, self.detail, re.IGNORECASE) is not None


def verdict_on(checks: Sequence[Check]) -> Verdict:
    """Return the verdict by the probe's rule, which images use too."""
    return cast(Verdict, verdict_of([asdict(check) for check in checks]))


class _ProbeOutput(msgspec.Struct):
    verdict: Verdict
    checks: tuple[Check, ...]
    facts: dict[str, Any]


class ReportDocument(TypedDict, total=False):
    """What `verify --json` prints of a report. An older record may lack any key."""

    schema: int
    verdict: Verdict
    checks: list[dict[str, Any]]
    torch: str | None
    python: str | None
    libraries: list[str]
    notes: list[str]
    hint: str | None


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    checks: tuple[Check, ...]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """What the probe learnt: torch's version and targets, and the libraries that were loaded."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_output(cls, text: str) -> "Report":
        """Read the probe's report. An environment's hooks may print before it and after it."""
        start = _REPORT_START.search(text)
        if not start:
            raise ValueError("the probe printed no report")
        document, _ = json.JSONDecoder().raw_decode(text, start.start())
        output = msgspec.convert(document, _ProbeOutput)
        facts = {}
        for name, kind in _FACT_TYPES.items():
            with contextlib.suppress(KeyError, ValueError):
                facts[name] = msgspec.convert(output.facts[name], kind)
        if "site_packages" not in facts:
            raise ValueError("the report does not name site-packages")
        return cls(output.verdict, output.checks, facts)

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]

    @property
    def warnings(self) -> list[Check]:
        """The checks that went wrong without failing the verdict, busy GPUs included."""
        return [check for check in self.checks if check.is_warning]

    @property
    def reached_gpu(self) -> bool:
        """Whether the driver let torch open a GPU, or said that one is busy."""
        opened = (c for c in self.checks if c.on_gpu and c.id in (OPEN, CONVOLUTION))
        return any(check.status == "passed" or check.problem == "busy" for check in opened)

    @property
    def convolved_on_gpu(self) -> bool:
        return any(c.id == CONVOLUTION and c.on_gpu and c.status == "passed" for c in self.checks)

    @property
    def found_no_free_gpu(self) -> bool:
        """Whether busy GPUs kept the probe from proving anything, so that a later run may."""
        busy = any(check.problem == "busy" for check in self.checks)
        return busy and not self.convolved_on_gpu and not self.failures

    @property
    def machine_at_fault(self) -> bool:
        """Whether it failed, and only in ways that no other installation would cure."""
        return bool(self.failures) and all(map(self._blames_machine, self.failures))

    def _blames_machine(self, failure: Check) -> bool:
        if failure.id == DRIVER or failure.problem == "machine":
            return True
        if not failure.on_gpu:
            return False
        driver_is_broken = any(check.id == DRIVER for check in self.failures)
        return driver_is_broken or failure.says("machine")

    @property
    def hint(self) -> str | None:
        """The next step after a failure."""
        if not self.failures:
            return None
        first = self.failures[0]
        if first.id == DRIVER:
            return "Mend the driver, then run `envbuild verify`."
        if self.machine_at_fault:
            return "The machine is at fault, not the environment. Mend it, then verify again."
        if first.id == OPEN:
            return (
                "There is a GPU, and torch cannot use it. `envbuild detect` shows the driver, and "
                "`envbuild plan` the build that fits it."
            )
        if first.says("other-torch"):
            return (
                "Code that was compiled for another torch cannot load. Name the release for this "
                "one with --with, or have it compiled with --extension."
            )
        if first.device.startswith(("sm_", "gfx")):
            return "`envbuild plan` with the same machine flags names a build that runs there."
        return "The first failed check above is the place to start."

    def to_json(self) -> ReportDocument:
        checks = [asdict(check) for check in self.checks]
        for check in checks:
            del check["id"]
        return {
            "schema": 1,
            "verdict": self.verdict,
            "checks": checks,
            "torch": self.facts.get("torch"),
            "python": self.facts.get("python"),
            "libraries": self.facts.get("libraries", []),
            "notes": list(self.notes),
            "hint": self.hint,
        }
