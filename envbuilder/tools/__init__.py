"""One module for each outside program, which builds its arguments and reads its output."""
