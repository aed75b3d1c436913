from gpupkt._engine.mbuf_reader import MbufReader
from gpupkt._packet.abi import MbufLayout

class MbufPrefetcher(MbufReader):
    def __init__(self, layout: MbufLayout, fills_mbufs: bool) -> None: ...
