"""Builds the C++ kernels, once for each instruction set. The rest is in pyproject.toml."""

import copy
import os
import sys
import sysconfig
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

AVX2 = ["-mavx2", "-mfma", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
AVX512 += ["-mavx512bf16"]  # used only behind a run-time check
AVX512 += ["-Wno-uninitialized"]  # GCC 12 warns about its own intrinsics
BUILDS = {"portable": []}
if sysconfig.get_platform().endswith("x86_64"):  # the target's platform, in a cross build
    BUILDS |= {"avx2": AVX2, "avx512": AVX512}

# Apple's compiler has no OpenMP. Without it the kernels run on one thread.
WITH_OPENMP = os.environ.get("TABAUG_OPENMP", "0" if sys.platform == "darwin" else "1") == "1"
OPENMP = ["-fopenmp"] if WITH_OPENMP else ["-Wno-unknown-pragmas"]
COMMON = ["-std=c++17", "-g0", "-fvisibility=hidden"]
OPTIMISE = ["-O3", "-fno-wrapv", "-fno-math-errno", "-ffp-contract=fast"]
NANOBIND = Path(nanobind.__file__).parent
INCLUDES = [nanobind.include_dir(), str(NANOBIND / "ext" / "robin_map" / "include")]


class BuildPerInstructionSet(build_ext):
    """Compiles nanobind once, and gives each build of the kernels its own object files.

    Without a usable compiler it builds nothing, and the installation goes on.
    """

    def build_extensions(self) -> None:
        try:
            if self.compiler.compiler_type == "msvc":
                raise PlatformError("they use the vector extensions of GCC and Clang")
            self._build_all()
        except (CCompilerError, ExecError, PlatformError) as error:
            self.warn(f"tabaug's C++ kernels are not built, so a CPU runs the reference: {error}")
            self.extensions = []

    def _build_all(self) -> None:
        runtime = self.compiler.compile(
            [str(NANOBIND / "src" / "nb_combined.cpp")],
            output_dir=self.build_temp,
            include_dirs=INCLUDES,
            extra_postargs=[*COMMON, "-O1", "-fno-strict-aliasing"],
        )
        for extension in self.extensions:
            extension.extra_objects = runtime
        self.parallel = True
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        own = copy.copy(self)
        own.build_temp = str(Path(self.build_temp, extension.name))
        build_ext.build_extension(own, extension)


setup(
    cmdclass={"build_ext": BuildPerInstructionSet},
    ext_modules=[
        Extension(
            f"tabaug._C.{name}",
            sources=sorted(map(str, Path("csrc").glob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").glob("*.h"))),
            include_dirs=INCLUDES,
            define_macros=[("TABAUG_MODULE", name)],
            extra_compile_args=[*COMMON, *OPTIMISE, *OPENMP, *flags],
            extra_link_args=OPENMP,
            language="c++",
        )
        for name, flags in BUILDS.items()
    ],
)
