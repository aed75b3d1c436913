"""The options of a capture input, and the source that they call for."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from gpupkt._engine.port import Source
from gpupkt._ports.base import Use
from gpupkt._ports.capture.chunks import Chunks, ChunkSource
from gpupkt._ports.capture.file_set import FileSet, open_capture
from gpupkt._ports.capture.looping_source import LoopingSource
from gpupkt._ports.capture.metadata import Metadata
from gpupkt._ports.capture.pcap import PcapReader
from gpupkt._ports.memory.preload import preload
from gpupkt._ports.memory.replay import ReplaySource
from gpupkt._util.errors import InputError

_SMALL = 16 << 20  # a loop over no more bytes than this is preloaded, since opening files would set its pace
BYTES_A_WORKER = 8 << 20  # fewer do not pay for starting one
MOST_WORKERS = 16  # more would only wait for their turns


class Opened(NamedTuple):
    sources: list[Source]
    link_type: int  # of the first file that names one, or -1
    bad: set[str]  # the files that `keep_going` has passed over so far
    one_link_type: bool


class CaptureInput(NamedTuple):
    merge: bool = False
    keep_going: bool = False
    loop: int = 1
    loop_delay: float = 0
    preload: bool = False
    loop_wait: bool = False

    def open(
        self,
        paths: Sequence[str],
        use: Use,
        cores: int,
        warn: Callable[[str], None],
        cleanup: ExitStack,
        metadata: Metadata | None,
    ) -> Opened:
        """`cores` is how many the user has named for its workers, or 0."""
        workers = self.workers(paths, cores) if use.order else 1
        unpackers = 1 if self.merge else min(cores or usable_cores(), MOST_WORKERS)
        plain = len(paths) == 1 and self == CaptureInput()
        if plain and workers == 1:  # zero-copy from the read buffer
            _, reader = open_capture(paths[0], use.in_flight, warn, cleanup, metadata, unpackers)
            reader.with_fcs = use.with_fcs
            return Opened([reader], reader.link_type, set(), isinstance(reader, PcapReader))
        file_set = FileSet(self.merge, self.keep_going, warn, metadata)
        file_set.with_fcs, file_set.cores = use.with_fcs, unpackers
        cleanup.callback(file_set.close)
        file_set.scan(paths)
        link_type = next((file.link_type for file in file_set.files if file.link_type >= 0), -1)
        if not use.order or workers == 1:
            return Opened([self._file_set_source(file_set, use)], link_type, file_set.bad, False)
        chunks = Chunks(file_set, use.order, use.chunk_bytes)
        sources: list[Source] = [ChunkSource(chunks, use.gpu is not None) for _ in range(workers)]
        return Opened(sources, link_type, file_set.bad, plain and file_set.files[0].is_pcap)

    def workers(self, paths: Sequence[str], cores: int) -> int:
        """Only files that are read once, in a row, are shared. A pipe may go quiet in mid-chunk."""
        if self.merge or self.preload or self.loop != 1 or "-" in paths:
            return 1
        found = []
        for path in paths:
            with suppress(OSError):  # opening it will say what is wrong
                found.append(os.stat(path))
        if not all(stat.S_ISREG(each.st_mode) for each in found):
            return 1
        needed = sum(each.st_size for each in found) // BYTES_A_WORKER
        return cores or max(min(needed, usable_cores(), MOST_WORKERS), 1)

    def _file_set_source(self, file_set: FileSet, use: Use) -> Source:
        delay, files = round(self.loop_delay * 1e9), file_set.files
        pipes = [file.path for file in files if file.pipe]
        if pipes and self.loop != 1 and not self.preload:
            raise InputError(f"{pipes[0]} is a pipe, which can be read only once; to loop, add preload")
        small = sum(file.status.st_size for file in files) <= _SMALL and not any(f.compressed for f in files)
        if not (self.preload or (self.loop != 1 and small)):
            return LoopingSource(file_set, self.loop, delay, use.in_flight, self.loop_wait)
        most = _most_to_preload()
        try:
            if sum(file.status.st_size for file in files) > most:
                raise MemoryError
            packets = preload(LoopingSource(file_set, 1, 0, 0), most)
        except MemoryError:
            raise InputError(
                f"{files[0].path} is too large to preload: the limit is half of the machine's memory, "
                f"{most:,} bytes"
            ) from None
        count = self.loop * len(packets) or None
        return ReplaySource(packets, count, use, delay, self.loop_wait)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def _most_to_preload() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
