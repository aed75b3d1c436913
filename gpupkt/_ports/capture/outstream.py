"""Where an output capture's bytes go, and the words for what can go wrong with them."""

from __future__ import annotations

import contextlib
import os
import select
import stat
import sys
from collections.abc import Callable

from gpupkt._errors import InputError, RunError


class OutputStream:
    """An open file or pipe. Until `start`, closing it leaves everything as it was found.

    Opening a named pipe waits for its reader. `cleanup` gets what must be closed.
    """

    def __init__(self, path: str, warn: Callable[[str], None], cleanup: contextlib.ExitStack) -> None:
        self.name = "standard output" if path == "-" else path
        self.started = False
        self._path, self._warn = path, warn
        self._created = False
        try:
            self.fd = _open_standard_output() if path == "-" else self._open_path()
        except OSError as problem:
            raise InputError(f"cannot write {self.name}: {problem.strerror}") from None
        cleanup.callback(self._close)
        if os.isatty(self.fd):
            raise InputError(f"{self.name} is a terminal; pipe the capture into a program, or name a file")
        self.status = os.fstat(self.fd)
        self.may_block = not stat.S_ISREG(self.status.st_mode)
        # When poll() finds a blocking pipe writable, it promises room for PIPE_BUF bytes and no more.
        self.largest_write = select.PIPE_BUF if self.may_block and os.get_blocking(self.fd) else 1 << 30

    def _open_path(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOCTTY
        try:
            fd = os.open(self._path, flags | os.O_EXCL, 0o666)
            self._created = True
        except FileExistsError:
            fd = os.open(self._path, flags, 0o666)
        os.set_blocking(fd, False)
        return fd

    def start(self) -> None:
        self.truncate(0)
        self.started = True

    def truncate(self, size: int) -> None:
        """Shortens a named file. What lies behind standard output is the shell's to empty or append to."""
        if self._path != "-" and not self.may_block and os.fstat(self.fd).st_size > size:
            try:
                os.ftruncate(self.fd, size)
            except OSError as problem:
                raise RunError(f"cannot truncate {self.name}: {problem.strerror}") from None

    def _close(self) -> None:
        if self._created and not self.started:
            with contextlib.suppress(OSError):
                os.unlink(self._path)
        try:
            os.close(self.fd)
        except OSError as problem:  # network file systems report a failed write this late
            raise RunError(f"cannot write {self.name}: {problem.strerror}") from None

    def clamped(self) -> None:
        self._warn(
            f"{self.name}: times that its format cannot hold (before 1970, or in pcap after early 2106) "
            "were written as the nearest that it can"
        )

    def mixed(self, first: int, other: int) -> InputError:
        return InputError(
            f"{self.name}: a pcap file holds one link type, and these packets have both {first} and {other}; "
            "use pcapng, with a name that ends in .pcapng or the option ?format=pcapng"
        )

    def unwritable(self, errno: int) -> RunError:
        return RunError(f"cannot write {self.name}: {os.strerror(errno)}")


def _open_standard_output() -> int:
    if sys.stdout:
        sys.stdout.flush()
    if stat.S_ISFIFO(os.fstat(1).st_mode):
        # Opened anew, since O_NONBLOCK on a duplicate would reach all who share the pipe.
        with contextlib.suppress(OSError):
            return os.open("/proc/self/fd/1", os.O_WRONLY | os.O_NONBLOCK)
    return os.dup(1)
