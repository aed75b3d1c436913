"""What most tests need. Each `need_` function skips the test, with the reason, where its thing is missing."""

import contextlib
import importlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import gpupkt

ROOT = Path(__file__).parents[2]
FAKES = Path(__file__).with_name("fakes")
DATA = Path(os.environ.get("GPUPKT_DATA") or ROOT.parent / "shared" / "data").resolve()
ON_FAKE = "FAKE_SYSFS" in os.environ  # the fake RDMA NIC is loaded
ENCLOSED = ON_FAKE or Path("/run/out").is_mount()  # or this is the guest, so no device is real
PATIENCE = 30  # seconds


def need_program(name):
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError as problem:
        pytest.skip(f"needs the module {name}: {problem}")
    finally:
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # importing mrtparse makes a broken pipe fatal


def need_dpdk():
    return need_module("gpupkt.dpdk")


def shared_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"needs the public data file {name}; GPUPKT_DATA names its folder")
    return DATA / name


def check_balance(report):
    assert report.rx.packets + report.created == report.tx.packets + report.consumed + report.dropped
    assert report.dropped == sum(sum(stage.drops.values()) for stage in report.stages)
    return report


def check_json_balance(report):
    fates = report["tx"]["packets"] + report["consumed"] + sum(report["drops"].values())
    assert report["rx"]["packets"] + report["created"] == fates
    return report


def collect(source, stages=(), count=None, duration=None, **options):
    """Runs a pipeline into a Collector, and returns that, with the run's `report` on it."""
    out = gpupkt.Collector()
    pipeline = gpupkt.Pipeline(source, stages, out, **options)
    out.report = check_balance(pipeline.run(count=count, duration=duration))
    return out


def through(packets, stages, device, **options):
    """The bytes that come out of some stages, and the report."""
    out = collect(packets, stages, device=device, **options)
    return out.packets, out.report


def outputs_of(source, stages, device, outputs=2, count=None, **options):
    """The bytes that leave by each of several outputs, and the report."""
    sinks = [gpupkt.Collector(f"out{number}") for number in range(outputs)]
    report = gpupkt.Pipeline(source, stages, sinks or None, device=device, **options).run(count=count)
    return [sink.packets for sink in sinks], check_balance(report)


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.001)


def text_of(path):
    """Empty while it is absent, as for `size_of`."""
    with contextlib.suppress(FileNotFoundError):
        return path.read_text()
    return ""


def size_of(path):
    """0 while it is absent, as an output file may be again after it first appears."""
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
