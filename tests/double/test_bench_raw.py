"""`gpupkt bench` on raw Ethernet, with the double's wire led back to its own port."""

import os
import threading

import pytest
from bench_support import measured
from rdma_support import DEVICE, tidy  # noqa: F401
from socket_support import unprefixed
from wire import arrive, changed

from gpupkt._bench.matrix import Cable


def test_the_benchs_own_flow_rules_take_its_frames():
    reading, writing = os.pipe()
    with open(reading, "rb") as far:
        cable = threading.Thread(target=lambda: [arrive(frame) for frame in unprefixed(far)])
        cable.start()
        with open(writing, "wb"), changed("wire", writing):
            ports = {"ibverbs": Cable(f"ibv:{DEVICE}", f"ibv:{DEVICE}?multi_packet")}
            result = measured({"ports": ports}, backend="ibverbs", pps=100)
        cable.join()
    assert result.gbps.median / result.mpps.median == pytest.approx(0.512)
