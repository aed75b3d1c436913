"""Rows as people read them: in pandas, Arrow, CSV or Parquet, with addresses and files as text."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupkt._tables import address_text
from gpupkt._tables.arrow import ByName, Kinds, apart, arrow_table, pyarrow, writing_parquet
from gpupkt._util.compression import split_suffixes
from gpupkt._util.errors import InputError
from gpupkt._util.files.csv_lines import csv_lines, inert
from gpupkt._util.files.guard import check_apart
from gpupkt._util.files.output import STANDARD, OutputFile

Rows = NDArray[np.void]

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet", ".pq": "parquet"}
_UNWRITTEN = ".arrow .feather .orc .avro .json .jsonl .ndjson .xlsx .xls .h5 .hdf5 .npy .npz .pkl .db"
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\r\n"}


def table_file(
    path: str | os.PathLike[str], formats: str = "csv tsv parquet", reproducible: bool = False
) -> OutputFile:
    """In the one of `formats` that its name says, or else the first."""
    suffix = split_suffixes(os.fspath(path))[1].lower()
    format = _FORMATS.get(suffix, formats.split()[0])
    if suffix in _UNWRITTEN.split() or format not in formats.split():
        raise InputError(
            f"cannot write these rows to {path}: end its name in .{' or .'.join(formats.split())}"
        )
    if format == "parquet":
        pyarrow()
    return OutputFile(path, format, reproducible=reproducible)


def by_name(rows: Rows) -> ByName:
    return {name: rows[name] for name in rows.dtype.names or ()}


def _seconds(time: int) -> str:
    return f"{'-' * (time < 0)}{abs(time) // 10**9}.{abs(time) % 10**9:09}"


def _in_a_cell(text: str) -> str:
    """Neither a spreadsheet nor a terminal may take it for a command."""
    return inert(text if text.isprintable() else text.translate(_CONTROLS))


_IN_JSON: dict[str, Callable[[Any], str]] = {"bytes": bytes.hex}
_IN_CSV = _IN_JSON.copy()
_IN_CSV |= {"time": _seconds, "duration": _seconds, "text": _in_a_cell}
_IN_CSV |= {f"hex{bits}": f"0x{{:0{bits // 4}x}}".format for bits in (8, 16, 24, 32)}


class Tabular:
    """What has rows. A column's kind is one of `columns.KINDS`, or the names that its numbers stand for."""

    _kinds: Kinds
    input_files: Sequence[Path] = ()  # of the last run that added rows
    from_files: bool | None = None  # whether every such run's inputs could be read again

    def to_array(self) -> Rows:
        raise NotImplementedError

    def to_pandas(self, rows: Rows | None = None) -> Any:
        """A DataFrame of `to_array()`, or of some rows that came from here."""
        try:
            import pandas
        except ImportError:
            raise InputError("pandas is not installed: pip install pandas") from None
        columns = {}
        for name, given in self._given(rows).items():
            kind, (values, missing) = self._kinds.get(name, ""), apart(given)
            column = self._readable(values, missing, kind)
            if kind == "time":
                column = pandas.to_datetime(values, unit="ns", utc=True).where(~missing)
            elif kind == "duration":
                column = pandas.to_timedelta(values, unit="ns").where(~missing)
            elif hasattr(given, "mask"):
                column = column.copy() if column.dtype == object else pandas.array(column)
                column[np.array(missing)] = None
            columns[name] = column
        return pandas.DataFrame(columns)

    def to_arrow(self, rows: Rows | None = None) -> Any:
        """The same as a `pyarrow.Table`."""
        return arrow_table(self._given(rows), self._kinds)

    def to_dicts(self, rows: Rows | None = None) -> list[dict[str, Any]]:
        """The same as a list of JSON's types. Times are nanoseconds since 1970, and bytes hexadecimal."""
        columns = self._given(rows)
        return [dict(zip(columns, row, strict=True)) for row in self._tuples(columns, _IN_JSON, str)]

    def to_csv(self, path: str | os.PathLike[str], rows: Rows | None = None) -> None:
        """Writes the same to a file, or for "-" to standard output. Times are in seconds since 1970."""
        self._save(table_file(path, "csv tsv", bool(self.from_files)), self._given(rows))

    def to_parquet(self, path: str | os.PathLike[str], rows: Rows | None = None) -> None:
        """Writes what `to_arrow` gives."""
        self._save(table_file(path, "parquet", bool(self.from_files)), self._given(rows))

    def _by_name(self) -> ByName:
        return by_name(self.to_array())

    def _given(self, rows: Rows | None) -> ByName:
        return self._by_name() if rows is None else by_name(rows)

    def _save(self, file: OutputFile, columns: ByName) -> None:
        check_apart(self.input_files, [file])
        with file, self._writing(file, columns) as write:
            write(columns)

    def _writing(self, file: OutputFile, like: ByName) -> AbstractContextManager[Callable[[ByName], None]]:
        """Gives the file its header, and gives what adds rows."""
        if file.format == "parquet":
            return writing_parquet(file, {name: values[:0] for name, values in like.items()}, self._kinds)
        return self._writing_csv(file, list(like), "\t" if file.format == "tsv" else ",")

    @contextmanager
    def _writing_csv(
        self, file: OutputFile, names: list[str], delimiter: str
    ) -> Iterator[Callable[[ByName], None]]:
        (header,) = csv_lines([names], delimiter)
        # What a notebook or a test has put in the place of standard output has no descriptor.
        shown = file.path == STANDARD and sys.stdout is not sys.__stdout__
        file.header = b"" if shown else header.encode()
        if shown:
            print(header, end="")

        def write(columns: ByName) -> None:
            for first in range(0, len(columns[names[0]]), 1 << 16):
                part = {name: values[first : first + (1 << 16)] for name, values in columns.items()}
                lines = csv_lines(self._tuples(part, _IN_CSV, inert), delimiter)
                if shown:
                    print(*lines, sep="", end="", flush=True)
                else:
                    file.write(*(line.encode(errors="surrogateescape") for line in lines))

        yield write

    def _tuples(
        self, columns: ByName, shows: dict[str, Callable[[Any], str]], quote: Callable[[str], str]
    ) -> Iterator[tuple[Any, ...]]:
        """The rows, with None for what is missing."""
        lists = []
        for name, given in columns.items():
            kind, (values, missing) = self._kinds.get(name, ""), apart(given)
            cells, present = np.full(len(values), None), ~missing
            found = self._readable(values[present], missing[present], kind, quote).tolist()
            show = shows.get(kind) if isinstance(kind, str) else None
            cells[present] = np.fromiter(map(show, found) if show else found, object)
            lists.append(cells.tolist())
        return zip(*lists, strict=True)

    @staticmethod
    def _readable(
        values: NDArray[Any],
        missing: NDArray[np.bool_],
        kind: str | Sequence[str],
        quote: Callable[[str], str] = str,
    ) -> NDArray[Any]:
        if not isinstance(kind, str):
            labels: NDArray[Any] = np.array([*map(quote, kind), ""], object)  # -1 stands for none
            return labels[np.where(missing, -1, values.astype(np.int64))]
        if kind not in address_text.KINDS:
            return values
        distinct, places = np.unique(values, return_inverse=True)
        offsets, text = address_text.address_text(distinct, np.zeros(len(distinct), bool), kind)
        whole = text.tobytes().decode()
        return np.array([whole[a:b] for a, b in itertools.pairwise(offsets.tolist())], object)[places]
