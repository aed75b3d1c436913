"""Fixtures for every test, and the modes in which a skip is a failure."""

import functools
import os
from pathlib import Path

import pytest

import gpupkt
from tests.support import ENCLOSED

NO_GPU = "needs a GPU"

# The modules that hold fixtures, each after those that it imports. RDMA's needs libibverbs.
pytest_plugins = [
    f"tests.support.{name}"
    for name in ["dpdk", "namespaces", "pipeline_files", "esp", "fakes.cuda", *(["rdma"] if ENCLOSED else [])]
]


@functools.cache
def why_no_gpu():
    try:
        gpupkt.Pipeline([], device="cuda")
    except gpupkt.InputError as problem:
        return f"{NO_GPU}: {problem}"
    return None


@pytest.fixture
def gpu(monkeypatch):
    """Even a live input's few packets go to it, or they would test only the core."""
    if why := why_no_gpu():
        (pytest.fail if os.environ.get("GPUPKT_REQUIRE_GPU") else pytest.skip)(why)
    monkeypatch.setattr("gpupkt._runtime.devices.cuda.CudaDevice.spares_launches", False)
    return "cuda"


@pytest.fixture(params=["python", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cpu", "cuda"))])
def device(request):
    """Each compile takes seconds, so `make test` compiles only for the tests of `compiled_device`."""
    return request.getfixturevalue("gpu") if request.param == "cuda" else request.param


@pytest.fixture(params=["cpu", "cuda"])
def compiled_device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else request.param


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    """ESP keeps each key's sequence numbers there."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def share(monkeypatch):
    """`share(workers, chunk)` makes even a tiny capture be read as a large one is on so many cores."""

    def share(workers, chunk):
        for device in "base.ComputeDevice", "cuda.CudaDevice":
            monkeypatch.setattr(f"gpupkt._runtime.devices.{device}.chunk_bytes", lambda self: chunk)
        monkeypatch.setattr("gpupkt._ports.capture.reading.BYTES_A_WORKER", 1)
        monkeypatch.setattr("gpupkt._ports.capture.reading.usable_cores", lambda: workers)

    return share


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    excused = (NO_GPU, "needs the public data")
    strict = os.environ.get("GPUPKT_NO_SKIPS")
    if strict and report.skipped and not any(reason in str(report.longrepr) for reason in excused):
        report.outcome, report.longrepr = "failed", f"skipped under GPUPKT_NO_SKIPS: {report.longrepr}"
    return report


def pytest_ignore_collect(collection_path, config):
    """These run only when named: guest/ by `make test-rdma`, and on_X/ by test_on_X.py."""
    name = collection_path.name
    is_named = any(name in Path(argument).parts for argument in config.args)
    if name in ("guest", "on_fake", "on_model") and not is_named:
        return True
    return None


def pytest_runtest_setup(item):
    if item.path.parent.name in ("guest", "on_fake") and not ENCLOSED:
        pytest.exit("these tests must not touch real devices: run `make test-rdma` or test_on_fake.py")
