import socket
from collections.abc import Callable

from gpupkt._ports.sockets.base import SocketPort
from gpupkt._ports.sockets.endpoint import Address
from gpupkt._ports.sockets.sink import SocketSink

class QdiscSink(SocketSink):
    taken: int
    taken_bytes: int
    refusals: int
    partial_sends: int
    most_segments: int
    is_congested: Callable[[], bool] | None
    is_unresolved: Callable[[], bool] | None
    def __init__(
        self, port: SocketPort, sock: socket.socket, backpressure: bool, explanations: dict[str, str]
    ) -> None: ...
    def heed(self, has_room: Callable[[], bool], burst: int) -> None: ...
    def taken_by_peer(self) -> list[tuple[Address, str, int]]: ...
    def count_as_lost(self, packets: int, size: int) -> None: ...
