from gpupkt._routes.reader import LineReader
from gpupkt._routes.records import Records

def scan(text: bytes, line: int, records: Records, reader: LineReader) -> int: ...
