"""Faults under load. Each ends or recovers with a clear message and balanced counts.

Others are tested beside what they concern: a signal in test_cli.py, a full disk in test_capture_write.py, a
closed pipe in test_capture_pipes.py and a link that goes down in test_iface.py.
"""

import json
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings

import pytest

import gpupkt
from tests.support import check_json_balance, need_dpdk, need_program, size_of, wait_for
from tests.support.capture_files import captured
from tests.support.commands import heed_signals
from tests.support.dpdk import drain, frames

STUCK = """
import json, sys, gpupkt
from gpupkt._runtime import watchdog
watchdog.STUCK_SECONDS, watchdog.DRAIN_SECONDS = map(float, sys.argv[2].split(","))
LAPS = gpupkt.Table.zeros(1)
def harmless(pkt):
    pass
@gpupkt.stage
def endless(pkt):
    while pkt.length == 61:
        LAPS.add(0, 1)
inputs = [[bytes(60)] * 5000 + [bytes(61)], [bytes(62)] * 10]
batches = gpupkt.batch_stage(lambda batch: None)
stages = [globals()[name] for name in sys.argv[3:] or ("harmless", "endless")]
pipeline = gpupkt.Pipeline(inputs, stages, "out.pcap", device=sys.argv[1], batch_size=256).start()
while not LAPS[0]:
    pass
print("stuck", flush=True)
try:
    pipeline.wait()
except gpupkt.RunError as error:
    print(json.dumps(error.report.to_dict()))
    sys.exit(str(error))
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start_it(*words):
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        started.append(
            subprocess.Popen(
                [sys.executable, *words], cwd=tmp_path, text=True, preexec_fn=heed_signals, **pipes
            )
        )
        return started[-1]

    yield start_it
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("signals", [0, 1], ids=["by itself", "after ctrl-c"])
def test_a_stage_that_never_returns_ends_the_run(start, tmp_path, compiled_device, signals):
    process = start("-c", STUCK, compiled_device, "600,1" if signals else "1,600")
    assert process.stdout.readline() == "stuck\n"
    if signals:
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    out, error = process.communicate(timeout=60)
    who = "stage endless" if compiled_device == "cpu" else "one of the stages harmless, endless"
    assert process.returncode == 1 and error.startswith(f"{who} has not returned for")
    report = check_json_balance(json.loads(out))
    assert report["inputs"][0]["packets"] == 5001 and list(report["drops"]) == ["aborted"]
    assert len(captured(tmp_path / "out.pcap")) == report["tx"]["packets"] >= 4096


@pytest.mark.slow
@pytest.mark.parametrize("stages", ["endless batches", "batches endless"])
def test_it_ends_the_run_on_either_side_of_a_batch_stage(start, stages):
    out, error = start("-c", STUCK, "cpu", "1,600", *stages.split()).communicate(timeout=60)
    assert error.startswith("stage endless has not returned for")
    report = check_json_balance(json.loads(out.removeprefix("stuck")))
    assert report["drops"]["aborted"]


@pytest.mark.slow
def test_a_second_ctrl_c_ends_the_process(start, device):
    process = start("-c", STUCK, device, "600,600")
    assert process.stdout.readline() == "stuck\n"
    for _ in range(2):
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    out, error = process.communicate(timeout=60)
    assert not out and error.endswith("KeyboardInterrupt\n")


def test_after_ctrl_c_python_code_that_holds_the_run_up_is_named(start):
    process = start("-c", STUCK, "python", "600,0.5")
    assert process.stdout.readline() == "stuck\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert "stage endless has not returned for" in (line := process.stderr.readline())
    assert "Ctrl-C again" in line and process.poll() is None


@pytest.mark.parametrize(
    "where", ["packet stage", "batch stage", "generator", "close", "slow path", "records", "full records"]
)
@pytest.mark.slow
def test_python_code_that_does_not_return_is_named_and_waited_for(monkeypatch, where):
    release, shown = threading.Event(), []

    def hold(given):
        release.wait()

    def generate(batch):
        yield batch
        release.wait()

    def emitting(**settings):
        records = gpupkt.Records(["size"], to=hold, **settings)
        return [lambda pkt: records.emit(pkt, pkt.length)], "the function that takes records of size"

    quick, closing = (gpupkt.batch_stage(lambda batch: None, name=name) for name in ("quick", "closing"))
    closing.close = release.wait
    stages, who = {
        "packet stage": ([lambda pkt: None, hold], "stage hold"),
        "batch stage": ([quick, hold], "stage hold"),
        "generator": ([gpupkt.batch_stage(generate), quick], "stage generate"),
        "close": ([quick, closing], "stage closing"),
        "records": emitting(),
        "full records": emitting(capacity=1),
        "slow path": (
            [gpupkt.stage(lambda pkt: pkt.defer("all"), name="ask", slow_path=hold)],
            "the slow path of stage ask",
        ),
    }[where]
    monkeypatch.setattr("gpupkt._runtime.watchdog.STUCK_SECONDS", 0.5)
    for module in "watchdog", "run":
        monkeypatch.setattr(f"gpupkt._runtime.{module}.TICK", 0.05)
    warnings.simplefilter("always", gpupkt.PipelineWarning)
    monkeypatch.setattr(warnings, "showwarning", lambda message, *rest: shown.append(str(message)))
    with gpupkt.Pipeline([bytes(60)] * 3, stages, device="python") as pipeline:
        try:
            wait_for(lambda: any(each.startswith(f"{who} has not returned for") for each in shown))
            assert pipeline.wait(0.2) is None and sum(each.startswith(who) for each in shown) == 1
        finally:
            release.set()
    assert pipeline.wait().consumed == 3


def test_a_cuda_error_ends_the_run(start, gpu):
    program = """
        import json, sys, gpupkt
        from gpupkt._packet.primitives import store
        def wild(pkt):
            if pkt.length == 61:
                store(8, 8, 1)
        packets = [bytes(60)] * 100_000 + [bytes(61)] + [bytes(60)] * 100_000
        try:
            gpupkt.Pipeline(packets, [wild], "out.pcap", device="cuda").run()
        except gpupkt.RunError as error:
            print(json.dumps(error.report.to_dict()))
            sys.exit(str(error))
    """
    out, error = start("-c", textwrap.dedent(program)).communicate(timeout=120)
    report = check_json_balance(json.loads(out))
    assert "failed on GPU 0" in error and "ILLEGAL_ADDRESS" in error
    assert report["drops"]["aborted"] and 0 < report["tx"]["packets"] <= 100_000


def test_a_file_waits_for_a_live_output_that_stalls_and_says_so(dpdk, monkeypatch):
    monkeypatch.setattr("gpupkt._runtime.watchdog.DRAIN_SECONDS", 0.5)
    packets, arrived = frames([60 + n for n in range(200)]), []
    with dpdk.Ring("out", 64) as outward, dpdk.EthernetPort.from_rings("slow", dpdk.Ring("in"), outward):
        with pytest.warns(gpupkt.PipelineWarning, match="dpdk:slow has taken nothing") as caught:
            pipeline = gpupkt.Pipeline(packets, [], "dpdk:slow").start()
            wait_for(lambda: len(caught))
        wait_for(lambda: arrived.extend(drain(outward)) or len(arrived) == 200)
        assert arrived == packets and not pipeline.wait().drops


@pytest.mark.parametrize("name", ["out.pcap", "out.pcapng"])
@pytest.mark.slow
def test_after_kill_9_the_capture_is_readable_and_the_next_run_starts(start, tmp_path, name):
    need_dpdk()
    words, path = ["-m", "gpupkt", "forward", "dpdk:net_null0", f"{name}?pps=2e5"], tmp_path / name
    process = start(*words)
    wait_for(lambda: size_of(path) > 100_000)
    process.kill()
    process.wait()
    listed = subprocess.run(
        [need_program("tcpdump"), "-Z", "root", "-qnr", path], capture_output=True
    ).stdout.splitlines()
    again = start("-m", "gpupkt", "forward", name, "null:", "--json", "-")
    assert json.loads(again.communicate()[0])["rx"]["packets"] == len(listed) > 1000
    assert start(*words, "--count", "10", "--force").wait() == 0
