"""Whole jobs in `gpupkt bench`, the workloads on payloads, and the faults that their checks must catch."""

import pytest

import gpupkt
from gpupkt._bench.matrix import Cell
from gpupkt._bench.matrix_file import read_matrix
from gpupkt._bench.workloads import matching, payloads
from tests.support import ROOT, need_module
from tests.support.bench import measure, measured

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("backend", ["capture", "preloaded", "dpdk_pcap"])
def test_each_backend_runs_a_workload_whose_counts_are_checked(request, compiled_device, backend, cores):
    if backend == "dpdk_pcap":
        request.getfixturevalue("dpdk")
    result = measured(backend=backend, workload="flows", receive_cores=cores, device=compiled_device)
    assert "the totals of" in result.check and result.device.startswith(compiled_device)
    assert len(result.mpps.repeats) == 2 and result.path.endswith("no NIC")
    assert result.gbps.median == pytest.approx(result.mpps.median * 64 * 8 / 1e3)


@pytest.mark.parametrize("workload", ["xor", "checksums", "hash", "esp"])
def test_workloads_on_payloads(compiled_device, workload):
    need_module("cryptography")
    measured({"device": compiled_device}, backend="preloaded", workload=workload, payload="imix")


@pytest.mark.parametrize("send_cores", [0, 1])
@pytest.mark.parametrize("workload", ["xor", "checksums", "hash"])
def test_they_run_on_mbufs_too(dpdk, compiled_device, workload, send_cores):
    measured({"device": compiled_device}, workload=workload, payload=201, send_cores=send_cores)


@pytest.mark.parametrize("cores", [1, 2])
def test_a_search_of_streams_must_find_the_matches_across_packets(monkeypatch, compiled_device, cores):
    axes = {"backend": "capture", "workload": "search", "payload": "imix", "receive_cores": cores}
    settings = {"device": compiled_device, "capture_bytes": 20 << 20}
    measured(settings, **axes)
    monkeypatch.setattr(matching.Searching, "stream", False)
    assert "hit counts differ" in measure(settings, **axes).reason


@gpupkt.stage
def idle(pkt):
    pass


@pytest.mark.parametrize(
    ("workload", "stage", "fault"),
    [
        ("xor", "Xor", "wrong payload"),
        ("checksums", "UpdateChecksums", "wrong UDP checksum"),
        ("hash", "Hash", "wrong destination MAC"),
        ("esp", "EncryptESP", "not what scapy decrypts"),
    ],
)
def test_a_stage_that_does_nothing_fails_the_cell(monkeypatch, workload, stage, fault):
    need_module("cryptography")
    monkeypatch.setattr(payloads, stage, (lambda *_, **__: idle) if workload == "esp" else idle)
    result = measure(backend="capture", workload=workload, payload=1000)
    assert result.status == "failed" and fault in result.reason


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ({"backend": "capture", "pps": 5}, "no sender"),
        ({"backend": "preloaded", "workload": "fft", "payload": 1024}, "packet workloads"),
        ({"backend": "capture", "workload": "nat", "send_cores": 0}, "mbufs that circle"),
        ({"backend": "preloaded", "workload": "search"}, "streams that do not repeat"),
        ({"workload": "esp"}, "its backends are capture"),
        ({"backend": "capture", "device": "cuda:99"}, "cannot be used"),
    ],
)
def test_what_cannot_be_a_job_is_skipped_with_the_reason(axes, reason):
    result = measure(**axes)
    assert result.status == "skipped" and reason in result.reason


def test_a_matrix_has_devices_as_an_axis(tmp_path):
    _, cells = read_matrix(ROOT / "bench" / "jobs.yaml")
    assert str(cells[0]) == "capture, route, host, IMIX, 1 rx, on cuda"
    assert {cell.device for cell in cells} == {"cuda", "cpu", "auto", None}
    (path := tmp_path / "m.yaml").write_text("capture_bytes: 2 GB\nmatrix: {device: CPU}")
    settings, cells = read_matrix(path)
    assert (settings.capture_bytes, cells) == (2 << 30, [Cell(group="group 1", device="cpu")])
    path.write_text("matrix: {device: gpu}")
    with pytest.raises(gpupkt.InputError, match=r"line 1.*device must be"):
        read_matrix(path)
