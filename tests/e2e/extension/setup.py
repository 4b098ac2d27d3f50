from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

# torch leaves out the GPU targets when such a flag contains "arch".
flags = {"cxx": [], "nvcc": [f"-I{Path(__file__).resolve().parent / 'include'}"]}

setup(
    name="doubler",
    version="1.0",
    ext_modules=[CUDAExtension("doubler", ["doubler.cu"], extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)
