"""Adds the native programs and libraries to a wheel, in diecast/native."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import ExecError


class BuildWithNative(build_py):
    def run(self) -> None:
        super().run()
        # An editable install takes them from the checkout's build folder.
        if self.editable_mode:
            return
        prefix = Path(self.build_lib, "diecast", "native")
        # pip isolates its build through this variable, which would hide packages from tools/dev.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if subprocess.run(["bash", "tools/dev", "install", prefix], env=environment).returncode:
            raise ExecError("tools/dev could not build Diecast; its messages are above")
        # The C++ API is large, and is for `cmake --install`.
        for folder in ("include/diecast", "lib/cmake"):
            shutil.rmtree(prefix / folder)
        for archive in prefix.glob("lib/*.a"):
            archive.unlink()


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


# By default setuptools would take all of build/lib, which is CMake's, for the package.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        distclass=NativeDistribution,
        cmdclass={"build_py": BuildWithNative, "bdist_wheel": WheelForAnyPython},
        options={"build": {"build_base": scratch}},
    )
