from gpupkt._engine.port import Source
from gpupkt._ports.capture.instream import InputStream

class Reader(Source):
    link_type: int
    def __init__(self, stream: InputStream, in_flight: int) -> None: ...
    def read_header(self) -> None: ...
