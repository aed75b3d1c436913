"""The port that a path or `-` names."""

from __future__ import annotations

import os
import stat
from contextlib import ExitStack
from pathlib import Path

from gpupkt._errors import InputError
from gpupkt._ports.base import Port, Use
from gpupkt._ports.capture import pcap, pcapng
from gpupkt._ports.capture.instream import InputStream
from gpupkt._ports.capture.outstream import OutputStream
from gpupkt._ports.capture.reader import Reader
from gpupkt._ports.capture.writer import Writer
from gpupkt._ports.options import Options

_READERS: dict[bytes, type[Reader]] = dict.fromkeys(pcap.MAGICS, pcap.PcapReader)
_READERS[pcapng.MAGIC] = pcapng.PcapngReader
_WRITERS: dict[str, type[Writer]] = {"pcap": pcap.PcapWriter, "pcapng": pcapng.PcapngWriter}


class CapturePort(Port):
    """A capture file or pipe. An input's format is known by its content, an output's by its name."""

    def __init__(self, target: str, options: Options) -> None:
        super().__init__(target)
        if "\0" in target:
            raise options.error("a file's name cannot hold a NUL character")
        self._target = target
        by_name = "pcapng" if target.lower().endswith(".pcapng") else "pcap"
        self._format = options.choice("format", by_name, list(_WRITERS))
        if target != "-" and (os.path.isfile(target) or not os.path.exists(target)):
            self._reads = self._writes = Path(target)
        self._cleanup = ExitStack()
        self._input: InputStream | None = None
        self._output: OutputStream | None = None

    def _open(self, use: Use) -> None:
        self._warnings.clear()
        if use.receive and use.send and self._target != "-":
            raise InputError(f"{self._target} cannot be both an input and an output")
        if use.receive:
            self._open_input(use)
        if use.send:
            self._open_output(use)

    def _open_input(self, use: Use) -> None:
        self._input = stream = InputStream(self._target, self._warnings, self._cleanup)
        if stream.head not in _READERS:
            raise stream.not_a_capture()
        reader = _READERS[stream.head](stream, use.in_flight)
        reader.read_header()
        if reader.link_type >= 0:
            self._link_type = reader.link_type
        self._sources = [reader]

    def _open_output(self, use: Use) -> None:
        self._output = stream = OutputStream(self._target, self._warnings, self._cleanup)
        # Paths cannot show this where the shell has redirected standard input or output.
        for source in (port._input for port in use.inputs if isinstance(port, CapturePort)):
            if (
                source
                and stat.S_ISREG(stream.status.st_mode)
                and os.path.samestat(source.status, stream.status)
            ):
                raise InputError(f"the output {stream.name} would overwrite the input {source.name}")
        writer = _WRITERS[self._format](stream)
        self._cleanup.callback(_finish, stream, writer, use.inputs[0]._link_type if use.inputs else 1)
        self._sinks = [writer]

    def _start(self) -> None:
        if self._output:
            self._output.start()

    def _close(self) -> None:
        self._input = self._output = None
        self._cleanup.close()


def _finish(stream: OutputStream, writer: Writer, link_type: int) -> None:
    """Leaves a valid capture behind: one with a header, and with no part of a record."""
    writer.close()
    if stream.started and not writer.has_header:
        writer.write_empty(link_type)
    elif (size := writer.cut_at()) is not None:
        stream.truncate(size)
