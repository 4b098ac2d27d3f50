"""Compiling extensions against the installed torch: their sources, and the compilers."""
