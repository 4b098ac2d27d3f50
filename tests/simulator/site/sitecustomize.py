"""Give torch and torchvision their simulated kernels, as soon as each has been imported."""

import importlib
import sys
from importlib.machinery import PathFinder


class AfterImport:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name) if name in ("torch", "torchvision") else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_simulate(module):
                execute(module)
                importlib.import_module("cuda_kernels").install(name)

            spec.loader.exec_module = execute_and_simulate
        return spec


sys.meta_path.insert(0, AfterImport())
