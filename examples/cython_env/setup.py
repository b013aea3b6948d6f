"""Build with: python setup.py build_ext --inplace"""

import replaycore as rc
from Cython.Build import cythonize
from setuptools import Extension, setup

cartpole = Extension("cartpole", ["cartpole.pyx"], include_dirs=[rc.get_include()])
setup(name="cartpole", py_modules=[], ext_modules=cythonize(cartpole, include_path=[rc.get_include()]))
