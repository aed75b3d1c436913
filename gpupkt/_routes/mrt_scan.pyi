from gpupkt._routes.mrt import MrtReader
from gpupkt._routes.records import Records

def scan(data: bytes, array: Records, reader: MrtReader) -> tuple[int, int]: ...
