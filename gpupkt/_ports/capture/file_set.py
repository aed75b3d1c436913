"""The files of an input: found from its name, checked before the run, and opened one by one during it."""

from __future__ import annotations

import glob
import heapq
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from gpupkt._ports.capture import looping_source, pcap, pcapng
from gpupkt._ports.capture.instream import InputStream
from gpupkt._ports.capture.metadata import Metadata
from gpupkt._ports.capture.reader import CaptureReader
from gpupkt._util.errors import Error, InputError

_READERS: dict[bytes, type[CaptureReader]] = dict.fromkeys(pcap.MAGICS, pcap.PcapReader)
_READERS[pcapng.MAGIC] = pcapng.PcapngReader
_AT_ONCE = -(1 << 63)


def open_capture(
    path: str,
    in_flight: int,
    warn: Callable[[str], None],
    cleanup: ExitStack,
    metadata: Metadata | None = None,
    cores: int = 1,
) -> tuple[InputStream, CaptureReader]:
    """Opens a file or pipe, and reads its header."""
    stream = InputStream(path, warn, cleanup, cores)
    if stream.head not in _READERS:
        raise stream.not_a_capture()
    reader = _READERS[stream.head](stream, in_flight, metadata.of_file(path) if metadata else None)
    reader.read_header()
    return stream, reader


@dataclass
class File:
    path: str
    status: os.stat_result
    compressed: bool
    link_type: int  # or -1
    is_pcap: bool
    starts: int = _AT_ONCE  # in a merge, the time of its first packet
    lasts_until: int = _AT_ONCE  # and a time that it is known to go on to
    pipe: CaptureReader | None = None  # a pipe cannot be opened again, so it stays open


class FileSet:
    """What a `LoopingSource` or `Chunks` takes its files from."""

    def __init__(
        self, merge: bool, keep_going: bool, warn: Callable[[str], None], metadata: Metadata | None = None
    ) -> None:
        self.annotates, self._metadata = metadata is not None, metadata
        self.with_fcs = False  # see `Use`
        self.cores = 1  # that may unpack a file
        self.files: list[File] = []
        self.bad: set[str] = set()
        self._merge, self._keep_going, self._warn = merge, keep_going, warn
        self._waiting: deque[File] = deque()
        self._open: dict[CaptureReader, tuple[File, ExitStack]] = {}
        self._bytes_done = 0
        self._last_problem = ""

    def scan(self, paths: Sequence[str]) -> None:
        """Reads every file's header, so that a bad one is found before any output is touched."""
        for path in paths:
            with self._skipping_errors(path, "it was skipped"), ExitStack() as cleanup:
                is_pipe = path == "-" or not os.path.isfile(path)
                stream, reader = open_capture(
                    path, 0, self._warn, cleanup, self._metadata if is_pipe else None
                )
                file = File(
                    path, stream.status, stream.compressed, reader.link_type, stream.head in pcap.MAGICS
                )
                if is_pipe:
                    file.pipe, self._open[reader] = reader, (file, cleanup.pop_all())
                elif self._merge and (times := [time for time, _ in reader.first_packets()]):
                    file.starts, file.lasts_until = times[0], max(times)
                self.files.append(file)
        if not self.files:
            raise InputError(f"no file could be read: {self._last_problem}")
        self.files.sort(key=lambda file: file.starts)
        self._check_overlap()

    def _check_overlap(self) -> None:
        """Refuses before the run what the files' first packets show to be past the limit."""
        ends: list[int] = []
        for file in self.files:
            while ends and ends[0] <= file.starts:
                heapq.heappop(ends)
            heapq.heappush(ends, file.lasts_until)
            if len(ends) > looping_source.MOST_OPEN:
                raise looping_source.too_many()

    def rewind(self) -> None:
        self._waiting, self._bytes_done = deque(self.files), 0

    def due(self) -> int | None:
        """The time from which the next file has packets. None if it must wait for the open ones to end."""
        return self._waiting[0].starts if self._merge and self._waiting else None

    def take(self) -> CaptureReader | None:
        """Opens the next file. None if this pass has no more."""
        while self._waiting:
            file = self._waiting.popleft()
            if file.pipe:
                file.pipe.with_fcs = self.with_fcs
                return file.pipe
            with self._skipping_errors(file.path, "it was skipped"), ExitStack() as cleanup:
                _, reader = open_capture(file.path, 0, self._warn, cleanup, self._metadata, self.cores)
                self._open[reader] = file, cleanup.pop_all()
                reader.with_fcs = self.with_fcs
                return reader
        return None

    @property
    def taken(self) -> int:
        """How many of `files` this pass has opened or skipped."""
        return len(self.files) - len(self._waiting)

    def put_away(self, reader: CaptureReader) -> None:
        """Closes a file that has no more packets, and reports it if it ended badly."""
        file, cleanup = self._open.pop(reader)
        self._bytes_done += file.status.st_size
        with cleanup, self._skipping_errors(file.path, "the rest of it was skipped"):
            reader.finish()

    def progress(self) -> tuple[int, int] | None:
        if any(file.pipe for file in self.files):
            return None
        done = self._bytes_done + sum((reader.progress() or (0, 0))[0] for reader in list(self._open))
        return done, max(done, sum(file.status.st_size for file in self.files))

    def close(self) -> None:
        with ExitStack() as stack:
            while self._open:
                stack.enter_context(self._open.popitem()[1][1])

    @contextmanager
    def _skipping_errors(self, path: str, outcome: str) -> Iterator[None]:
        try:
            yield
        except Error as problem:
            if not self._keep_going:
                raise
            self.bad.add(path)
            self._last_problem = str(problem)
            self._warn(f"{problem}; {outcome}")


def expand(target: str) -> list[str]:
    """The files of a comma-separated list of names and patterns. A file of that very name wins."""
    if os.path.lexists(target):
        return [target]
    return [path for part in target.split(",") for path in _matches(part, target)]


def _matches(part: str, target: str) -> list[str]:
    if not part:
        raise InputError(f"{target} has an empty name in its list of files")
    if os.path.lexists(part) or not re.search(r"[*[]", part):
        return [part]
    found = [path for path in glob.glob(part, recursive=True) if not os.path.isdir(path)]
    if not found:
        raise InputError(f"no file matches {part}")
    return sorted(found, key=_counting_order)


def _counting_order(path: str) -> tuple[list[str | int], str]:
    """Puts dump.pcap2 before dump.pcap10, as `tcpdump -C` wrote them."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path
