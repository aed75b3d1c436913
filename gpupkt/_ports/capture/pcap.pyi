from gpupkt._ports.capture.reader import Reader
from gpupkt._ports.capture.writer import Writer

MAGICS: frozenset[bytes]

class PcapReader(Reader): ...
class PcapWriter(Writer): ...
