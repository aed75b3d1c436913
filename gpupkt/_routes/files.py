"""Reads a text file however it was saved: compressed or not, in UTF-8, UTF-16 or UTF-32."""

from __future__ import annotations

import codecs
import importlib
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack

from gpupkt._errors import InputError

# The first bytes of each kind of compressed file, and the module that opens it.
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_ZSTD = b"\x28\xb5\x2f\xfd"
_PIECE = 1 << 20


def read_text(path: str | os.PathLike[str]) -> Iterator[str]:
    """The file's text in pieces, every line end as a newline. Bytes that are not text become U+FFFD."""
    name = os.fspath(path)
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(open(name, "rb"))
            start = stream.peek(6)
        except OSError as problem:
            raise InputError(f"cannot read {name}: {problem.strerror}") from None
        if start.startswith(_ZSTD):
            raise InputError(f"cannot read {name}: it is compressed with zstd; unpack it with zstd -d")
        try:
            for magic, module in _COMPRESSIONS.items():
                if start.startswith(magic):
                    stream = stack.enter_context(importlib.import_module(module).open(stream))
            text = stack.enter_context(io.TextIOWrapper(stream, _encoding(stream.peek(4)), "replace"))
            while piece := text.read(_PIECE):
                yield piece
        except EOFError:
            raise InputError(f"cannot read {name}: the compressed file is cut short") from None
        except Exception as problem:  # each decompressor has its own class for damaged data
            raise InputError(f"cannot read {name}: {problem}") from None


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if start[1:2] == b"\0" else "utf-8"
