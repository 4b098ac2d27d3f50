"""The steps of each command, which the command line and the Python API share."""
