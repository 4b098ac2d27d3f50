from setuptools import setup

setup(name="app", python_requires=">=3.9", install_requires=["torch", "alpha!=1.1"])
