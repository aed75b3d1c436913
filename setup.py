"""Builds the Cython extensions. Those that need a system library are left out where it is missing."""

import os
import shlex
import subprocess
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

RDMA_CORE = ["libibverbs >= 1.12", "librdmacm"]  # rdma-core 34, the first with dma-buf
# Extensions under each path need the pkg-config packages beside it.
SYSTEM_LIBRARIES = {
    "gpupkt/dpdk/": ["libdpdk"],
    "gpupkt/_ports/dpdk/": ["libdpdk"],
    "gpupkt/ibverbs/": RDMA_CORE,
    "gpupkt/_ports/rdma/": RDMA_CORE,
}
# Folders beside gpupkt/ that are installed inside it.
MAPPED = {"gpupkt.kernels": "kernels", "gpupkt.apps": "apps"}
SHARED = "gpupkt._cython"  # Cython's code for memory views, which would otherwise be in half the extensions


def pkg_config(option: str, packages: list[str]) -> list[str] | None:
    """The flags that pkg-config gives for the packages, or None if one is missing."""
    if not packages:
        return []
    try:
        found = subprocess.run(["pkg-config", option, *packages], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return shlex.split(found.stdout)


def extension(source: Path) -> Extension | None:
    path = source.as_posix()
    packages = [
        name for prefix, names in SYSTEM_LIBRARIES.items() if path.startswith(prefix) for name in names
    ]
    cflags, libs = pkg_config("--cflags", packages), pkg_config("--libs", packages)
    if cflags is None or libs is None:
        return None
    return Extension(
        ".".join(source.with_suffix("").parts),
        [path],
        include_dirs=[str(source.parent)],
        depends=[str(header) for header in source.parent.glob("*.h")],
        define_macros=[("_GNU_SOURCE", "1")],
        extra_compile_args=["-O3", "-g0", "-fno-strict-aliasing", *cflags],
        extra_link_args=libs,
    )


jobs = len(os.sched_getaffinity(0))
setup(
    packages=[*find_packages(include=["gpupkt*"]), *MAPPED],
    package_dir={"gpupkt": "gpupkt", **MAPPED},
    package_data={"": ["py.typed", "*.pyi", "*.yaml", "*.txt", "*.schema.json"]},
    ext_modules=cythonize(
        [*filter(None, map(extension, sorted(Path("gpupkt").rglob("*.pyx")))), Extension(SHARED, [])],
        shared_utility_qualified_name=SHARED,
        build_dir="build/cython",
        nthreads=jobs,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": jobs}},
)
