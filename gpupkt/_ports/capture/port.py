"""The port that a path or `-` names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from gpupkt._packet.layers import ETHERNET
from gpupkt._ports.base import Port, Use
from gpupkt._ports.capture.file_set import FileSet, expand, open_capture
from gpupkt._ports.capture.metadata import Metadata
from gpupkt._ports.capture.reading import CaptureInput, Opened
from gpupkt._ports.capture.writing import Output, Writing, first_free, numbered
from gpupkt._ports.options import CaptureOptions
from gpupkt._util.checks import seconds, whole
from gpupkt._util.compression import split_suffixes
from gpupkt._util.errors import Error, InputError
from gpupkt._util.files.output import OutputFile


class CapturePort(Port):
    """Capture files or a pipe. An input's format is known by its content, an output's by its name."""

    def __init__(self, target: str, options: CaptureOptions) -> None:
        super().__init__(target)
        if "\0" in target:
            raise InputError("a file's name cannot hold a NUL character")
        self._target = target
        self._reading = CaptureInput._make(getattr(options, name) for name in CaptureInput._fields)
        format = options.format or ("pcapng" if split_suffixes(target)[1].lower() == ".pcapng" else "pcap")
        self.writing = Writing(format, options.rotate_bytes, options.rotate_seconds, options.metadata)
        if target != "-" and (os.path.isfile(target) or not os.path.exists(target)):
            self.path_read = Path(target)
        self._file = OutputFile(target, self.writing.format)
        self._cleanup = ExitStack()
        self._input: Opened | None = None
        self._output: Output | None = None
        self.metadata: Metadata | None = None

    def _input_paths(self) -> list[str]:
        return expand(self._target)

    def files_read(self, receives: bool) -> list[Path]:
        with suppress(InputError):  # a pattern may match by the time that the port is opened
            return [Path("/dev/stdin" if path == "-" else path) for path in self._input_paths() if receives]
        return []

    def input_bytes(self) -> int | None:
        paths = self.files_read(True)
        if self._reading.loop and paths and self._target != "-" and all(map(os.path.isfile, paths)):
            return self._reading.loop * sum(map(os.path.getsize, paths))
        return None

    def readers(self) -> tuple[int, float]:
        with suppress(Error), ExitStack() as cleanup:
            if self.input_bytes() and self._reading.loop == 1:
                paths = self._input_paths()
                sample = open_capture(paths[0], 0, lambda _: None, cleanup)[1].first_packets()
                length = sum(size for _, size in sample) / max(len(sample), 1)
                return self._reading.workers(paths, len(self.cores)), length
        return 0, 0

    def is_all_ethernet(self, receives: bool) -> bool:
        """A pcapng file can add an interface anywhere, and a pipe's header can be read only once."""
        with suppress(Error), closing(FileSet(False, False, lambda _: None)) as file_set:
            if receives and all(map(os.path.isfile, paths := self._input_paths())) and "-" not in paths:
                file_set.scan(paths)
                return all(file.is_pcap and file.link_type == ETHERNET for file in file_set.files)
        return False

    def files_written(self, sends: bool) -> list[OutputFile]:
        if sends and self.writing.rotates and not self._output:
            self._file.path = numbered(self._target, first_free(self._target))
        return [self._file] if sends else []

    def open(self, use: Use) -> None:
        if use.receive and use.send and self._target != "-":
            raise InputError(f"{self._target} cannot be both an input and an output")
        if not use.receive and self._reading != CaptureInput():
            raise InputError(
                f"{self._target} is an output, and {', '.join(CaptureInput._fields)} are for inputs"
            )
        if not use.send and self.writing.rotates:
            raise InputError(f"{self._target} is an input, and only an output can rotate")
        if not use.send and not self.writing.metadata:
            raise InputError(f"{self._target} is an input, and metadata=false is for outputs")
        if use.receive:
            self._open_input(use)
        if use.send:
            self._open_output(use)

    def _shared_metadata(self, use: Use) -> Metadata | None:
        """The run's, which its first input capture makes if an output capture wants it."""
        captures = (port for port in use.inputs if isinstance(port, CapturePort))
        return next((port.metadata for port in captures if port.metadata), None)

    def _open_input(self, use: Use) -> None:
        paths, self.metadata = self._input_paths(), self._shared_metadata(use)
        outputs = [port.writing for port in use.outputs if isinstance(port, CapturePort)]
        formats = {each.format for each in outputs if each.metadata}
        if formats and use.edits and not self.metadata:
            self.metadata = Metadata(use.edits, "pcapng" in formats, len(paths) > 1 or len(use.inputs) > 1)
            self._cleanup.callback(self.metadata.close)
        self._input = self._reading.open(
            paths, use, len(self.cores), self.warn_once, self._cleanup, self.metadata
        )
        self.pauses = self._reading.loop_wait
        if self._input.link_type >= 0:
            self.link_type = self._input.link_type
        self.sources, self.one_link_type = self._input.sources, self._input.one_link_type

    def _open_output(self, use: Use) -> None:
        link_type = use.inputs[0].link_type if use.inputs else ETHERNET
        self._output = Output(
            self._target, self._file, self.writing, link_type, self.warn_once, self._shared_metadata(use)
        )
        self._cleanup.callback(self._output.close)
        self.sinks = [self._output.open()]
        if any(source.live for port in use.inputs for source in port.sources):
            self._output.drop_page_cache()

    def stop(self) -> None:
        if self._output:
            self._output.stop()

    def counters(self) -> dict[str, int]:
        counters = {}
        if self._input and self._reading.keep_going:
            counters["bad_files"] = len(self._input.bad)
        if self._output and self.writing.rotates:
            counters["files"] = self._output.files
        return counters

    def close(self) -> None:
        self._input = self._output = self.metadata = None
        self.sources, self.sinks = [], []
        self._cleanup.close()


class Captures(CapturePort):
    """Several capture files as one input. Their names are taken as they are, not as patterns.

    Args:
        paths: The files, which are read in this order unless they are merged.
        merge: Interleave their packets by time.
        keep_going: Warn of a bad file and go on to the next, in place of an error.
        loop: How many times to play them all; 0 is for ever.
        loop_delay: Seconds between one pass's latest packet and the next one's first.
        loop_wait: Wait that long too, once a pass has been sent.
        preload: Read them into memory before the run starts.
    """

    can_send = False

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        *,
        merge: bool = False,
        keep_going: bool = False,
        loop: int = 1,
        loop_delay: float = 0,
        loop_wait: bool = False,
        preload: bool = False,
    ) -> None:
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._paths = [os.fspath(each) for each in given]
        if not self._paths:
            raise InputError("Captures needs at least one file")
        if any("\0" in path for path in self._paths):
            raise InputError("a file's name cannot hold a NUL character")
        super().__init__(self._paths[0], CaptureOptions(self._paths[0], {}))
        self.name += f" and {len(self._paths) - 1:,} more" * (len(self._paths) > 1)
        loop, loop_delay = whole("loop", loop, *CaptureOptions.loop.bounds), seconds("loop_delay", loop_delay)
        self._reading = CaptureInput(merge, keep_going, loop, min(loop_delay, 1e9), preload, loop_wait)

    def _input_paths(self) -> list[str]:
        return self._paths
