"""Naming the causes of a fault, and choosing the cure. Nothing here changes an environment."""
