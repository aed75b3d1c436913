"""Snapshots, the live view, Prometheus, NVTX and sleeping."""

import dataclasses
import io
import itertools
import json
import os
import pty
import re
import socket
import sys
import threading
import time
import urllib.request
from html.parser import HTMLParser
from pathlib import Path

import pytest

import gpupkt
from gpupkt import InputError
from gpupkt._runtime.stats import metrics
from tests.support import check_balance, need_module, wait_for
from tests.support.changes import free_port, scrape
from tests.support.commands import python
from tests.support.fakes.cuda import compiled
from tests.support.frames import numbered

NASTY = '[bold]<b>"a\\\x1b[2J\n'
SPINS = gpupkt.Table.zeros(2)


@gpupkt.stage(name=NASTY)
def sift(pkt):
    """Of every four packets it drops one, copies one and passes two."""
    if pkt.u32(42) % 4 == 0:
        return pkt.drop(NASTY)
    if pkt.u32(42) % 4 == 1:
        pkt.copy_to(0)


@gpupkt.stage
def dawdle(pkt):
    for _ in range(SPINS[0]):
        SPINS.add(1, 1)


@pytest.fixture
def endless(tmp_path):
    SPINS[0] = 0
    gpupkt.Pipeline(numbered(4096), [], tmp_path / "in.pcap").run()
    return f"{tmp_path}/in.pcap?loop=0&name=source"


@pytest.mark.slow
def test_snapshots_are_of_one_moment(compiled_device, endless):
    pipeline = gpupkt.Pipeline([endless, endless], [sift, dawdle], "null:", device=compiled_device)
    with pytest.raises(InputError, match="not been started"):
        pipeline.stats()
    with pipeline:
        wait_for(lambda: pipeline.stats().tx.packets)
        snapshots = [pipeline.stats() for _ in range(200)]
    for before, stats in itertools.pairwise(snapshots):
        first, second = stats.stages
        assert (
            stats.running and stats.rx.packets >= before.rx.packets and stats.tx.packets >= before.tx.packets
        )
        assert stats.rx.packets == first.packets == 4 * first.drops[NASTY] == second.packets * 4 // 3
        assert stats.rx.bytes == 46 * stats.rx.packets and stats.in_flight >= 0
    assert snapshots[-1].rx.packets > snapshots[0].rx.packets and snapshots[-1].stages[0].counters["copied"]
    final, report = pipeline.stats(), pipeline.wait()
    assert (final.running, final.in_flight) == (False, 0)
    assert json.loads(json.dumps(final.to_dict())).items() >= report.to_dict().items()
    assert sum(worker.packets for worker in final.workers) == report.rx.packets


def test_a_packet_that_may_yet_be_dropped_is_in_flight():
    held, seen = [], []

    def handle(packet):
        if packet.value == 0:
            held.append(packet)
        elif packet.value == 2:
            held.pop().drop("too_late")

    stage = gpupkt.stage(lambda pkt: pkt.defer("kept", pkt.u8(0)), slow_path=handle)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        address = "127.0.0.1", free_port()
        with gpupkt.Pipeline(f"udp://127.0.0.1:{address[1]}", [stage], "null:", device="python") as pipeline:
            for value, wanted in (0, (0, 0, 1)), (1, (1, 0, 1)), (2, (2, 1, 0)):
                sender.sendto(bytes([value]), address)
                wait_for(lambda: seen.append(pipeline.stats()) or fates(seen[-1]) == wanted)  # noqa: B023
    for counts in zip(*(fates(stats)[:2] for stats in [*seen, pipeline.stats()]), strict=True):
        assert list(counts) == sorted(counts)


def fates(stats):
    return stats.consumed, stats.dropped, stats.in_flight


def test_a_served_counter_keeps_its_highest_value():
    parser, port = need_module("prometheus_client.parser"), free_port()
    pipeline = gpupkt.Pipeline(numbered(8), [sift], "null:", device="python")
    pipeline.run()
    high = pipeline.stats()
    low = dataclasses.replace(
        high, created=0, stages=[], outputs=[dataclasses.replace(high.outputs[0], packets=1)]
    )

    def scrape():
        text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        return [
            each.samples for each in parser.text_string_to_metric_families(text) if each.type == "counter"
        ]

    with metrics.serving(("127.0.0.1", port), [low, high].pop, metrics.TableStats([])):
        assert scrape() == scrape() != []


def bottleneck(pipeline):
    with pipeline:
        wait_for(lambda: pipeline.stats().workers[0].batches > 20 or pipeline.stats().seconds > 0.5)
        before = pipeline.stats()
        time.sleep(0.3)
        return pipeline.stats().bottleneck(before)


@pytest.mark.slow
def test_the_bottleneck_is_the_slow_stage_or_output(compiled_device, endless):
    def pipeline(output):
        return gpupkt.Pipeline(endless, [sift, dawdle], output, device=compiled_device)

    assert bottleneck(pipeline("null:?pps=2e5&name=paced")) == "out paced"
    SPINS[0] = 2000 if compiled_device == "cpu" else 50_000
    assert bottleneck(pipeline("null:")) == "dawdle"


def test_the_bottleneck_is_a_slow_batch_stage_or_nothing(endless):
    slow = gpupkt.batch_stage(lambda batch: time.sleep(0.005), name="ponder")
    assert bottleneck(gpupkt.Pipeline(endless, [slow], device="cpu")) == "ponder"
    assert bottleneck(gpupkt.Pipeline(f"udp://127.0.0.1:{free_port()}")) is None


def test_a_full_output_shows_while_it_lasts(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    pipeline = gpupkt.Pipeline("gen:?size=1500", [], fifo).start()
    wait_for(lambda: (stats := pipeline.stats()).workers[0].seconds["sending"] > 0.2 and stats.in_flight)
    assert pipeline.stats().workers[0].doing == "sending"
    os.close(reader)
    with pytest.raises(gpupkt.RunError):
        pipeline.wait()


def test_elsewhere_than_a_terminal_it_prints_lines(endless):
    pipeline, lines = gpupkt.Pipeline(endless, [], "null:?pps=1e5&name=" + "a%1b"), io.StringIO()
    threading.Thread(
        target=lambda: wait_for(lambda: lines.getvalue().count("\n") > 2) or pipeline.stop()
    ).start()
    check_balance(pipeline.watch(0.05, file=lines))
    line = (
        r"[\d.]+ s: received [\d,]+/s, sent [\d,]+/s, dropped 0/s, missed 0/s; (bottleneck: .*|waiting.*)\n"
    )
    assert re.fullmatch(f"({line})+", lines.getvalue()) and "\x1b" not in lines.getvalue()


def test_on_a_terminal_it_draws_a_table_with_names_as_text(endless, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    master, slave = pty.openpty()
    pipeline, seen = gpupkt.Pipeline(endless, [sift, dawdle], "null:", device="cpu"), bytearray()

    def read():
        while b"s: received" not in seen:
            seen.extend(os.read(master, 1 << 16))
        pipeline.stop()

    threading.Thread(target=read, daemon=True).start()
    with open(slave, "w") as terminal:
        pipeline.watch(0.2, file=terminal)
    os.close(master)
    assert b"batch fill" in seen and b"100%" in seen and b"\x1b[2J" not in seen
    assert seen.count(repr(NASTY)[1:-1].replace("\\\\", "\\").encode()) >= 2  # as a name and as a reason


class Cells(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_jupyter_gets_tables():
    manager, client = need_module("jupyter_client.manager").start_new_kernel(startup_timeout=120)
    code = "import gpupkt; gpupkt.Pipeline('gen:?name=<b>x', [], 'null:').start(duration=1).watch(0.1)"
    shown = []
    try:
        client.execute_interactive(code, output_hook=shown.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    pages = {each["msg_type"]: each["content"].get("data", {}).get("text/html") for each in shown}
    for kind in "update_display_data", "execute_result":
        cells = Cells(pages[kind])
        assert cells.tags == {"table", "caption", "tr", "th", "td"} and "Mpps" in cells.texts
        assert any(text.endswith(" <b>x") for text in cells.texts)


@pytest.mark.slow
def test_prometheus_reads_the_counts_on_loopback_for_the_length_of_a_run(compiled_device, endless):
    need_module("prometheus_client")
    port = free_port()
    pipeline = gpupkt.Pipeline(endless, [sift, dawdle], "null:", device=compiled_device, metrics=port)
    for _ in range(2):
        with pipeline:
            wait_for(lambda: pipeline.stats().tx.packets)
            found = scrape(port)
            assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
        (dropped,) = (value for key, value in found.items() if key[0] == "gpupkt_dropped_packets_total")
        assert found["gpupkt_received_packets_total", "source"] == 4 * dropped > 0
        assert found["gpupkt_stage_packets_total", "dawdle"] == 3 * dropped
        with pytest.raises(OSError, match="refused"):
            scrape(port)
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(InputError, match=f"port {port}: Address already"),
    ):
        pipeline.start()


@pytest.mark.parametrize(
    "options", [{"metrics": 0}, {"metrics": ":80"}, {"metrics": "host"}, {"idle_sleep": 5}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        gpupkt.Pipeline([], **options)


def test_a_profiler_gets_a_range_for_each_launch_and_each_sending(tmp_path):
    (headers,) = {
        path.parent for top in sys.path for path in Path(top).glob("nvidia/*/include/nvtx3")
    } or pytest.skip("needs the package nvidia-nvtx")
    tool = compiled("nvtx_tool", tmp_path, f"-I{headers}")
    code = (
        "import gpupkt; gpupkt.Pipeline([b'x'] * 3, [lambda pkt: None], device='python', batch_size=2).run()"
    )
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(tool)}
    printed = python(code, env=environment).stdout
    assert printed.splitlines() == ["push <lambda>", "pop", "push send", "pop"] * 2
