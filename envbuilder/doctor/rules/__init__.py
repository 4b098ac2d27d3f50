"""Rules over facts. Each yields clues for a cause, or rules one out, and is silent in doubt."""

from envbuilder.doctor.rules import build, defects, missing_wheels, packages, system

RULES = (*build.RULES, *defects.RULES, *missing_wheels.RULES, *packages.RULES, *system.RULES)
