from gpupkt._engine.port import Source
from gpupkt._ports.sockets.tcp import Framing
from gpupkt._ports.sockets.tcp_link import Link

class StreamSource(Source):
    def __init__(self, link: Link, framing: Framing, window: int) -> None: ...
    def unread(self) -> int: ...
