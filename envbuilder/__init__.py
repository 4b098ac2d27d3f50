"""Build a PyTorch environment that fits the GPU, and prove that it works."""

__version__ = "0.2.0"
