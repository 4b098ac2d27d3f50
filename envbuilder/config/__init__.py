"""envbuild's settings, and what it takes from those of pip, uv and conda."""
