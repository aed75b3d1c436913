"""Rows as people read them: in pandas or in CSV, with addresses and files as text."""

from __future__ import annotations

import contextlib
import csv
import ipaddress
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from gpupkt._errors import InputError, RunError

Rows = NDArray[np.void]


def _either(packed: bytes) -> str:
    address = ipaddress.IPv6Address(packed)
    return str(address.ipv4_mapped or address)


def _seconds(time: int) -> str:
    return f"{'-' * (time < 0)}{abs(time) // 10**9}.{abs(time) % 10**9:09}"


_AS_TEXT: dict[str, Callable[[Any], str]] = {
    "ipv4": lambda number: str(ipaddress.IPv4Address(number)),
    "ipv6": lambda packed: str(ipaddress.IPv6Address(packed)),
    "ip": _either,
    "mac": lambda number: (number % (1 << 48)).to_bytes(6).hex(":"),
}


class Tabular:
    """What has rows. A column's kind is one of `_columns.KINDS`, or the names that its numbers stand for."""

    _kinds: Mapping[str, str | Sequence[str]]

    def to_array(self) -> Rows:
        raise NotImplementedError

    def to_pandas(self, rows: Rows | None = None) -> Any:
        """A DataFrame of `to_array()`, or of some rows that came from here."""
        try:
            import pandas
        except ImportError:
            raise InputError("pandas is not installed: pip install pandas") from None
        columns = self._readable(self.to_array() if rows is None else rows)
        for name in columns:
            if self._kinds.get(name) == "time":
                columns[name] = pandas.to_datetime(columns[name], unit="ns", utc=True)
        return pandas.DataFrame(columns)

    def to_dicts(self, rows: Rows | None = None) -> list[dict[str, Any]]:
        """The same as a list of JSON's types. Times are in nanoseconds since 1970."""
        columns = self._readable(self.to_array() if rows is None else rows)
        cells = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]

    def to_csv(self, path: str | os.PathLike[str], rows: Rows | None = None) -> None:
        """Writes the same to a file, or for "-" to standard output. Times are in seconds since 1970."""
        rows = self.to_array() if rows is None else rows
        with self._csv(path, rows) as write:
            write(rows)

    @contextlib.contextmanager
    def _csv(self, path: str | os.PathLike[str], like: Rows) -> Iterator[Callable[[Rows], None]]:
        try:
            file = sys.stdout if str(path) == "-" else open(path, "w", -1, "utf-8", "surrogateescape", "")  # noqa: SIM115
        except OSError as problem:
            raise InputError(f"cannot write {path}: {problem.strerror}") from None
        try:
            csv.writer(file, lineterminator="\n").writerow(like.dtype.names or ())
            yield lambda rows: self._write(file, path, rows)
        finally:
            if file is not sys.stdout:
                with contextlib.suppress(OSError):  # each write is flushed, and has raised this already
                    file.close()

    def _write(self, file: TextIO, path: str | os.PathLike[str], rows: Rows) -> None:
        try:
            for first in range(0, len(rows), 1 << 16):
                columns = self._readable(rows[first : first + (1 << 16)], _inert)
                cells = [
                    map(_seconds, values.tolist()) if self._kinds.get(name) == "time" else values.tolist()
                    for name, values in columns.items()
                ]
                csv.writer(file, lineterminator="\n").writerows(zip(*cells, strict=True))
            file.flush()
        except OSError as problem:
            if file is sys.stdout and isinstance(problem, BrokenPipeError):
                raise  # the reader has left, as `head` does
            raise RunError(f"cannot write {path}: {problem.strerror}") from None

    def _readable(self, rows: Rows, quote: Callable[[str], str] = str) -> dict[str, Any]:
        columns = {}
        for name in rows.dtype.names or ():
            kind, values = self._kinds.get(name, ""), rows[name]
            if not isinstance(kind, str):
                values = np.array([*map(quote, kind), ""], object)[values]  # -1 stands for none
            elif kind in _AS_TEXT:
                distinct, places = np.unique(values, return_inverse=True)
                values = np.array(list(map(_AS_TEXT[kind], distinct.tolist())), object)[places]
            columns[name] = values
        return columns


def _inert(text: str) -> str:
    """Keeps a spreadsheet from taking a name for a formula."""
    return "'" + text if len(text) > 1 and text[0] in "=+-@\t\r" else text
