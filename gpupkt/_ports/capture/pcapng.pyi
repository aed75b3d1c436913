from gpupkt._ports.capture.reader import Reader
from gpupkt._ports.capture.writer import Writer

MAGIC: bytes

class PcapngReader(Reader): ...
class PcapngWriter(Writer): ...
