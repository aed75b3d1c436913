from gpupkt._routes.reader import LineReader
from gpupkt._routes.records import Records

def scan(text: bytes, line: int, array: Records, reader: LineReader) -> int: ...
