"""An output capture: one file or pipe, or a numbered series of files."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gpupkt._engine.port import Sink
from gpupkt._errors import InputError, RunError
from gpupkt._ports.capture import pcap, pcapng
from gpupkt._ports.capture.outstream import OutputStream
from gpupkt._ports.capture.rotor import Rotor
from gpupkt._ports.capture.writer import Writer
from gpupkt._ports.options import Options

_WRITERS: dict[str, type[Writer]] = {"pcap": pcap.PcapWriter, "pcapng": pcapng.PcapngWriter}


class Writing(NamedTuple):
    format: str
    rotate_bytes: int | None
    rotate_seconds: float | None

    @classmethod
    def parse(cls, target: str, options: Options) -> Writing:
        return cls(
            options.choice("format", "pcapng" if target.lower().endswith(".pcapng") else "pcap", [*_WRITERS]),
            options.integer("rotate_bytes", None, 1, (1 << 63) - 1),
            options.number("rotate_seconds", None, 1e-9, 1e9),
        )

    @property
    def rotates(self) -> bool:
        return bool(self.rotate_bytes or self.rotate_seconds)


def numbered(target: str, number: int) -> str:
    stem, suffix = os.path.splitext(target)
    return f"{stem}_{number:05}{suffix}"


def series(target: str) -> list[str]:
    """The files that are there now and have the names that rotating `target` gives, in their order."""
    folder, name = os.path.split(target)
    stem, suffix = map(re.escape, os.path.splitext(name))
    with suppress(OSError):
        matches = (re.fullmatch(f"{stem}_([0-9]{{5,}}){suffix}", each) for each in os.listdir(folder or "."))
        numbers = sorted({int(match[1]) for match in matches if match})
        return [path for number in numbers if os.path.isfile(path := numbered(target, number))]
    return []


class Output:
    """`inputs` are the files that it must not overwrite, and `link_type` is for a capture of no packets."""

    def __init__(
        self,
        target: str,
        writing: Writing,
        inputs: Mapping[str, os.stat_result],
        link_type: int,
        warn: Callable[[str], None],
    ) -> None:
        self.files = 0
        self._target, self._writing, self._inputs = target, writing, inputs
        self._link_type, self._warn = link_type, warn
        self._cleanup = ExitStack()
        self._started = False

    def open(self) -> Sink:
        size, seconds = self._writing.rotate_bytes, self._writing.rotate_seconds
        if not self._writing.rotates:
            return self._open_file(self._target, self._cleanup)
        if self._target == "-" or (os.path.exists(self._target) and not os.path.isfile(self._target)):
            raise InputError(f"{self._target} is not a file, so it cannot rotate")
        for path in series(self._target):
            with suppress(OSError):
                self._protect_inputs(path, os.stat(path))
        first = self._open_file(numbered(self._target, 0), self._cleanup)
        return Rotor(first, self._next_writer, size, round(seconds * 1e9) if seconds else None)

    def start(self) -> None:
        self._stream.start()
        self._started = True

    def close(self) -> None:
        self._cleanup.close()
        if self._started and self._writing.rotates and (stale := series(self._target)[self.files :]):
            self._warn(f"{stale[0]} and any later numbers are not from this run, and were left as they were")

    def _open_file(self, path: str, cleanup: ExitStack) -> Writer:
        self._stream = stream = OutputStream(path, self._warn, cleanup)
        self._protect_inputs(stream.name, stream.status)  # paths cannot show this behind a redirection
        writer = _WRITERS[self._writing.format](stream)
        cleanup.callback(_finish, stream, writer, self._link_type)
        self.files += 1
        return writer

    def _next_writer(self) -> Writer:
        self._cleanup.close()
        try:
            writer = self._open_file(numbered(self._target, self.files), self._cleanup)
        except InputError as problem:
            raise RunError(str(problem)) from None
        self._stream.start()
        return writer

    def _protect_inputs(self, name: str, status: os.stat_result) -> None:
        for input_name, input_status in self._inputs.items():
            if stat.S_ISREG(status.st_mode) and os.path.samestat(input_status, status):
                raise InputError(f"the output {name} would overwrite the input {input_name}")


def _finish(stream: OutputStream, writer: Writer, link_type: int) -> None:
    """Leaves a valid capture behind: one with a header, and with no part of a record."""
    writer.close()
    if stream.started and not writer.has_header:
        writer.write_empty(link_type)
    elif (size := writer.cut_at()) is not None:
        stream.truncate(size)
