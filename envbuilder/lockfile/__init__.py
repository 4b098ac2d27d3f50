"""A lock, its files, and finding the stored one that applies."""
