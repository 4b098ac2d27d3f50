"""Putting a lock's packages into a Python, torch first, and the cache that makes it fast."""
