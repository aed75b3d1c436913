"""Reads rules that a spreadsheet saved, under a title row that names the columns."""

from __future__ import annotations

import csv
import re

from gpupkt._errors import suggest
from gpupkt._rules import values, words

_TITLES = {
    "action": "action",
    "proto": "proto protocol",
    "src": "src from source srcip sourceip srcaddr sourceaddress",
    "dst": "dst to destination dstip destinationip dstaddr destinationaddress",
    "sport": "sport srcport sourceport",
    "dport": "dport port dstport destinationport",
    "flags": "flags tcpflags",
    "": "comment comments description name note notes remark remarks",
}
_COLUMNS = {title: name for name, titles in _TITLES.items() for title in titles.split()}


class Columns:
    """What a title row says of the rows below it."""

    def __init__(self, row: str) -> None:
        self._delimiter = _delimiter(row)
        self._names: list[str | None] = []  # "" for a column of remarks, None for one with no title
        for cell in self._cells(row):
            title = _plain(cell)
            if title and title not in _COLUMNS:
                hint = suggest(title, _COLUMNS) or "; call it comment if it is no condition"
                raise ValueError(f"unknown column {values.shown(cell)}{hint}")
            name = _COLUMNS.get(title)
            if name and name in self._names:
                raise ValueError(f"two columns give {name}")
            self._names.append(name)

    @staticmethod
    def is_title(row: str) -> bool:
        titles = list(filter(None, map(_plain, row.split(_delimiter(row)))))
        return 2 * sum(title in _COLUMNS for title in titles) > len(titles)

    @property
    def has_action(self) -> bool:
        return "action" in self._names

    def read(self, row: str) -> dict[str, str]:
        """The cells that are not empty, by their column."""
        cells = self._cells(row)
        if len(cells) < len(self._names) and any(self._names[len(cells) :]):
            raise ValueError(f"the row has {len(cells)} cells, and the title row {len(self._names)}")
        found = {}
        for place, cell in enumerate(cells):
            name = self._names[place] if place < len(self._names) else None
            if name is None and cell.strip():
                raise ValueError(f"{values.shown(cell)} is in a column with no title")
            if name and cell.strip():
                found[name] = " ".join(words.split(cell))
        return found

    def _cells(self, row: str) -> list[str]:
        if row.count('"') % 2:
            raise ValueError("a quote is not closed; a cell cannot hold a line break")
        try:
            row = row.strip() if self._delimiter == " " else row
            return next(csv.reader([row], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as problem:
            raise ValueError(str(problem)) from None


def _delimiter(row: str) -> str:
    return max(",;\t", key=row.count) if re.search("[,;\t]", row.strip()) else " "


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())
