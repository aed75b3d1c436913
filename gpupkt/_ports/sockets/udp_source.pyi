import socket

from gpupkt._engine.port import Source
from gpupkt._ports.sockets.base import SocketPort

class UdpSource(Source):
    def __init__(
        self, port: SocketPort, sock: socket.socket, in_flight: int, answers: bool, gro: bool
    ) -> None: ...
    def abandon(self) -> None: ...
