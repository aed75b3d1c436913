"""Numba takes minutes in the guest, so `make test-rdma` first compiles outside it, by collecting these tests.

A module lists the stages that it runs on the CPU in `PRECOMPILED`.
"""

import os

import llvmlite.binding as llvm

import gpupkt


def pytest_collection_finish(session):
    if name := os.environ.get("NUMBA_CPU_NAME"):  # one processor on both sides, as the cache's key has it
        llvm.get_host_cpu_name, llvm.get_host_cpu_features = lambda: name, llvm.FeatureMap
    if session.config.option.collectonly:
        for module in {item.module for item in session.items}:
            for stages in getattr(module, "PRECOMPILED", []):
                gpupkt.Pipeline([], stages, device="cpu")
