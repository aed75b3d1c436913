"""The base of `udp://`, `tcp://` and `iface:`."""

from __future__ import annotations

import contextlib
import errno
import socket
from collections.abc import Iterator, Sequence

from gpupkt._engine.port import Sink
from gpupkt._ports.base import Port, Use
from gpupkt._ports.options import SocketOptions
from gpupkt._util.errors import suggest

RECEIVE_BUFFER, SEND_BUFFER = 32 << 20, 4 << 20  # by default

# Where Python's socket module lacks a constant, ours is from Linux's generic headers.
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33

_REMEDIES = {
    errno.EADDRINUSE: "`ss -tulpn` shows which program has it",
    errno.EADDRNOTAVAIL: "give one of this machine's addresses, which `ip address` lists",
    errno.ECONNREFUSED: "start the listener first, or add ?reconnect to wait for it",
    errno.EMFILE: "raise `ulimit -n`, or use fewer queues",
    errno.ENETUNREACH: "no route leads there",
}


class SocketPort(Port):
    live = True
    one_link_type = True

    def __init__(self, name: str, options: SocketOptions) -> None:
        super().__init__(name)
        self._error = options.error
        self._queues = options.queues
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        self.sources, self.sinks = [], []
        self._cleanup.close()

    def warn(self, text: str) -> None:
        """Adds a warning that starts with the port's name, unless it has been given."""
        self.warn_once(f"{self.name} {text}")

    def undercounts(self, cause: str) -> None:
        """Makes the report give `missed` as a lower bound."""
        self.missed_is_exact = False
        self.warn(f"may have lost packets that `missed` leaves out: {cause}")

    def _socket(self, family: int, kind: int) -> socket.socket:
        """A socket that is closed with the port."""
        with self._trying("make a socket", {errno.EPERM: "run as root, or with CAP_NET_RAW"}):
            return self._cleanup.enter_context(socket.socket(family, kind))

    @contextlib.contextmanager
    def _trying(self, action: str, remedies: dict[int, str] | None = None) -> Iterator[None]:
        """Turns a failed system call into an error that names the port, the action and a remedy."""
        try:
            yield
        except OSError as problem:
            remedy = (_REMEDIES | (remedies or {})).get(problem.errno or 0)
            cause = f"cannot {action}: {problem.strerror or problem}"
            raise self._error(f"{cause}; {remedy}" if remedy else cause) from None

    def _interface_index(self, name: str) -> int:
        try:
            return socket.if_nametoindex(name)
        except OSError:
            names = [each for _, each in socket.if_nameindex()]
            raise self._error(
                f"there is no interface {name!r}{suggest(name, names)}; there are {', '.join(names)}"
            ) from None

    def _set_buffer(self, sock: socket.socket, option: int, size: int, matters: bool = True) -> None:
        """Sets SO_RCVBUF or SO_SNDBUF, past the system's limit where that is allowed."""
        receives = option == socket.SO_RCVBUF
        sock.setsockopt(socket.SOL_SOCKET, option, size)
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE if receives else SO_SNDBUFFORCE, size)
        given = sock.getsockopt(socket.SOL_SOCKET, option) // 2
        if matters and given < size:
            kind, limit = ("receive", "net.core.rmem_max") if receives else ("send", "net.core.wmem_max")
            self.warn(
                f"has a {kind} buffer of only {given:,} bytes, not {size:,}, because {limit} caps it; "
                f"`sysctl -w {limit}={size}` or CAP_NET_ADMIN allows more"
            )

    def _has_backpressure(self, use: Use) -> bool:
        """Whether this output applies backpressure, so that a small buffer loses nothing."""
        live = use.receive or any(source.live for port in use.inputs for source in port.sources)
        return self.when_full == "wait" if self.when_full else not live

    def _pair_sinks(self, sinks: Sequence[Sink], use: Use) -> None:
        """Sets `sinks` so that the worker of this port's Nth source sends to the Nth of these."""
        earlier = use.inputs[: use.inputs.index(self)] if use.receive else ()
        shift = -sum(len(port.sources) for port in earlier) % len(sinks)
        self.sinks = [*sinks[shift:], *sinks[:shift]]
