"""Installs the top-level folders under `beam_cdc` and compiles the per-row kernels."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

FOLDERS = ("transforms", "pipelines", "templates")
LINKS = Path("build/typing")
# A compiler would ignore `@cython.inline` on most functions, as their error paths make them long.
ALWAYS_INLINE = "inline __attribute__((always_inline))"


def link_folders() -> None:
    """Lays the folders out as they are imported, which is how Cython and mypy look for them."""
    root = LINKS / "beam_cdc"
    root.mkdir(parents=True, exist_ok=True)
    for folder in FOLDERS:
        if not (root / folder).is_symlink():
            (root / folder).symlink_to(Path("../../..", folder), target_is_directory=True)


class BuildKernels(build_ext):
    """Translates and compiles on all cores, and not before the kernels are really needed."""

    def run(self) -> None:
        self.parallel = self.parallel or os.cpu_count()
        translated = cythonize(
            self.extensions,
            nthreads=self.parallel,
            build_dir="build/cython",
            include_path=[str(LINKS)],
            compiler_directives={"language_level": 3},
        )
        for kernel, result in zip(self.extensions, translated, strict=True):
            kernel.sources, kernel.depends = result.sources, result.depends
            kernel.include_dirs = result.include_dirs
        super().run()


def kernels() -> list[Extension]:
    """Returns a module for each kernel, or one for a whole folder whose `.pyx` file includes them.

    They have no debug information, which takes long to write, unless CFLAGS decides.
    """
    flags = [] if "CFLAGS" in os.environ else ["-g0"]
    packages = sorted(path for folder in FOLDERS for path in Path(folder).glob("*/kernels"))
    return [
        Extension(
            ".".join(("beam_cdc", *path.with_suffix("").parts)),
            [str(path)],
            define_macros=[("CYTHON_INLINE", ALWAYS_INLINE)],
            extra_compile_args=flags,
        )
        for package in packages
        for path in sorted(package.glob("*.pyx")) or sorted(package.glob("[!_]*.py"))
    ]


if __name__ == "__main__":
    link_folders()
    packages = find_packages(include=[f"{folder}*" for folder in FOLDERS])
    setup(
        packages=[f"beam_cdc.{name}" for name in packages],
        package_dir={f"beam_cdc.{folder}": folder for folder in FOLDERS},
        package_data={"": ["py.typed"], "beam_cdc.templates": ["**/*"]},
        exclude_package_data={"": ["*.pyc"]},
        ext_modules=kernels(),
        cmdclass={"build_ext": BuildKernels},
    )
