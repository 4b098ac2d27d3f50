"""Collecting the facts for a diagnosis, from an environment or from pasted text."""
