import socket

from gpupkt._ports.sockets.base import SocketPort
from gpupkt._ports.sockets.tcp_dial import Acceptor, Dialler

class Link:
    connections: int
    broken: int
    def __init__(
        self, port: SocketPort, door: Acceptor | Dialler, reads: bool, writes: bool, reconnect: bool
    ) -> None: ...
    def adopt(self, sock: socket.socket) -> None: ...
    def close(self) -> None: ...
