"""Captures of 64-byte frames, written and read with NumPy."""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np
from full_table import Rows

PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
RECORD_HEADER = np.array([0, 0, 64, 64], "<u4").view(np.uint8)


def write_capture(path: Path, frames: Rows) -> None:
    path.write_bytes(PCAP_HEADER + np.hstack([np.tile(RECORD_HEADER, (len(frames), 1)), frames]).tobytes())


def read_capture(path: Path) -> Rows:
    records = np.fromfile(path, np.uint8, offset=len(PCAP_HEADER)).reshape(-1, len(RECORD_HEADER) + 64)
    return records[:, len(RECORD_HEADER) :]
