"""`Fields`, against tshark."""

import csv
import random
import subprocess
import sys

import pytest

import gpupkt
from gpupkt.apps.fields import read
from gpupkt.kernels import Fields
from tests.support import DATA, need_module, shared_data
from tests.support.capture_files import SECOND, cut_capture, timed_capture, tshark_fields
from tests.support.field_packets import client_hello, packets, query, segment

pytestmark = pytest.mark.usefixtures("in_tmp_path")

# We look at each packet on its own.
ALONE = "-o ip.defragment:FALSE -o ipv6.defragment:FALSE -o tcp.desegment_tcp_streams:FALSE -E occurrence=f"
HALVES = Fields.NAMES[:50], ("frame.time_delta", *Fields.NAMES[50:])  # both need the same compiled stage
CAPTURES = sorted(path.name for path in (DATA / "captures").glob("*.pcap*")) or ["none"]


def ours(path, device, names=HALVES):
    rows = []
    for half in names:
        gpupkt.Pipeline(str(path), [Fields(half, "out.csv")], device=device).run()
        with open("out.csv", newline="") as file:
            rows.append(list(csv.DictReader(file)))
    return [
        {name: value for part in parts for name, value in part.items()} for parts in zip(*rows, strict=True)
    ]


def theirs(path):
    """Wireshark numbers custom blocks as frames, and gives a simple packet block no time, where we give 0."""
    found = tshark_fields(path, ["frame.encap_type", *Fields.NAMES], ALONE)
    rows = [dict(zip(Fields.NAMES, values, strict=True)) for link, *values in found if link]
    for number, row in enumerate(rows if len(rows) < len(found) else [], 1):
        row["frame.number"] = str(number)
    if not all(row["frame.time_epoch"] for row in rows) or len(rows) < len(found):
        for row in rows:
            row["frame.time_epoch"] = row["frame.time_epoch"] or "0.000000000"
            del row["frame.time_relative"], row["frame.time_delta"]
    return rows


def differences(path, device):
    pairs = enumerate(zip(ours(path, device), theirs(path), strict=True), 1)
    return [
        (n, name, got[name], value)
        for n, (got, row) in pairs
        for name, value in row.items()
        if got[name] != value
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", CAPTURES)
def test_every_field_of_a_public_capture_is_tsharks(name):
    assert differences(shared_data(f"captures/{name}"), "cpu") == []


def test_every_field_is_tsharks(device, tmp_path):
    times = (1_700_000_000 * SECOND + n * (-1) ** n * 1001 for n in range(99))
    path = timed_capture(tmp_path / "in.pcap", zip(times, packets(), strict=False))
    assert differences(path, device) == []
    rows = ours(path, device)
    assert [name for name in Fields.NAMES if not any(row[name] for row in rows)] == []


def test_a_packet_that_is_cut_anywhere_gives_its_own_values_or_none(device, tmp_path):
    names = [
        [name for name in half if not name.startswith("frame.") or name == "frame.time_delta"]
        for half in HALVES
    ]
    whole = packets()
    cuts = [
        (n, size)
        for n, data in enumerate(whole)
        for size in range(0, len(data), 1 if device != "python" else 7)
    ]
    rows = ours(cut_capture(tmp_path / "all.pcap", [(data, len(data)) for data in whole]), device, names)
    path = cut_capture(tmp_path / "cut.pcap", [(whole[n][:size], len(whole[n])) for n, size in cuts])
    for (n, size), row in zip(cuts, ours(path, device, names), strict=True):
        # Without its source route, the header's own destination is all that a packet has.
        wrong = {name for name, value in row.items() if value not in ("", rows[n][name])}
        assert wrong <= ({"ip.dst"} if whole[n][14] > 0x45 else set()), (n, size)


def test_spoilt_packets_are_never_dropped(device):
    chance, spoilt = random.Random(1), []
    for data in packets() * (10 if device == "python" else 2000):
        data = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            data[chance.randrange(12, len(data))] = chance.choice([0, 1, 0xC0, 0xFF, chance.randrange(256)])
        spoilt.append(bytes(data))
    stage = Fields(HALVES[1])
    report = gpupkt.Pipeline(spoilt, [stage], device=device).run()
    assert not report.drops and len(stage.records) == len(spoilt)


def test_names_stay_text():
    hosts = [b"=cmd|' /C calc'!A0", b'a,"b"', b"\x1b[2J\xff", "bücher.example".encode()]
    frames = [bytes(segment(443, client_hello(host))) for host in [*hosts, b"two\nlines"]]
    stage = Fields(["tls.handshake.extensions_server_name", "frame.number"], "out.csv")
    gpupkt.Pipeline(frames, [stage], device="python").run()
    with open("out.csv", newline="", encoding="utf-8") as file:
        cells = [row[0] for row in csv.reader(file)][1:]
    assert cells == ["'=cmd|' /C calc'!A0", 'a,"b"', r"\x1b[2J\xff", "bücher.example", "two\nlines"]


def test_a_name_whose_pointers_go_round_is_missing():
    data = bytes(query("ab")).replace(b"\2ab\0", b"\1a\xc0\x0c")
    assert read([data], ["dns.qry.name", "dns.id"], device="python").to_dicts() == [
        {"dns.qry.name": None, "dns.id": 7}
    ]


def test_parquet_arrow_and_pandas_have_typed_columns(tmp_path):
    parquet, names = (
        need_module("pyarrow.parquet"),
        ["ip.src", "tcp.dstport", "dns.qry.name", "frame.time_epoch"],
    )
    frames = [bytes(query("a.example")), bytes(segment(80, b"x"))]
    path = cut_capture(tmp_path / "in.pcap", [(each, len(each)) for each in frames])
    gpupkt.Pipeline(path, [Fields(names, "out.parquet")], device="python").run()
    records, table = read(path, names, device="python"), parquet.read_table("out.parquet")
    assert table.equals(records.to_arrow()) and table.column_names == names
    assert list(map(str, table.schema.types)) == [
        "large_string",
        "uint16",
        "large_string",
        "timestamp[ns, tz=UTC]",
    ]
    assert table.select(names[:3]).to_pydict() == {
        "ip.src": ["192.0.2.1"] * 2,
        "tcp.dstport": [None, 80],
        "dns.qry.name": ["a.example", None],
    }
    frame = records.to_pandas()
    assert str(frame["tcp.dstport"].dtype) == "UInt16" and frame.isna().sum().tolist() == [0, 1, 1, 0]


def test_a_frames_length_counts_its_declared_fcs(tmp_path):
    path = cut_capture(tmp_path / "in.pcap", [(bytes(64), 64)], link=0x24000001)
    assert read(path, ["frame.len"], device="python").to_dicts() == [{"frame.len": 64}]


def test_the_command_writes_csv_to_standard_output(tmp_path):
    cut_capture(tmp_path / "in.pcap", [(each, len(each)) for each in packets()[:2]])
    words = [sys.executable, "-m", "gpupkt", "fields", "in.pcap", "-e", "udp.dstport", "-e", "dns.qry.name"]
    done = subprocess.run([*words, "--device", "python"], capture_output=True, text=True, check=True)
    assert done.stdout == "udp.dstport,dns.qry.name\n53,a-long-label-of-many-letters.example.com\n53,<Root>\n"


@pytest.mark.slow
def test_many_workers_give_the_same_rows(compiled_device, share, tmp_path):
    path = cut_capture(tmp_path / "in.pcap", [(each, len(each)) for each in packets() * 40])
    names = [["frame.number", *Fields.NAMES[50:]]]
    one = ours(path, "cpu", names)
    share(3, 900)
    assert ours(path, compiled_device, names) == one


@pytest.mark.parametrize(
    ("names", "words"),
    [(["ip.scr"], "nearest is ip.src"), (["tcp.seq"], "tcp.seq_raw"), ("ip.src", "a list"), ([], "a list")],
)
def test_bad_names(names, words):
    with pytest.raises(gpupkt.InputError, match=words):
        Fields(names)
