from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="demo-ops",
    version="1.0",
    py_modules=[],
    ext_modules=[CppExtension("demo_ops", ["softsign.cpp"], extra_compile_args=["-O0", "-g0"])],
    cmdclass={"build_ext": BuildExtension},
)
