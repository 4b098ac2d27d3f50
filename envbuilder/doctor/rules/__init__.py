"""Rules over facts. Each yields clues for a cause, or acquits one, and says nothing in doubt."""

from envbuilder.doctor.rules import build, defects, installing, packages, system
from envbuilder.doctor.rules.clues import Rule

RULES: tuple[Rule, ...] = (
    *build.RULES,
    *defects.RULES,
    *installing.RULES,
    *packages.RULES,
    *system.RULES,
)
