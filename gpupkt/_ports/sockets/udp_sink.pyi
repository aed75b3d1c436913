import socket

from gpupkt._ports.sockets.base import SocketPort
from gpupkt._ports.sockets.sink import SocketSink
from gpupkt._ports.sockets.udp_source import DatagramSource

class DatagramSink(SocketSink):
    def __init__(
        self, port: SocketPort, sock: socket.socket, listener: DatagramSource | None, payload: bool, gso: bool
    ) -> None: ...
