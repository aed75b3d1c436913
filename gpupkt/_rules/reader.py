"""Reads the lines of a rule file, in any of its formats."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gpupkt._errors import InputError
from gpupkt._lines import LONGEST_LINE, whole_lines
from gpupkt._rules import classbench, words
from gpupkt._rules.axes import Box
from gpupkt._rules.columns import Columns

MAX_RULES = 1 << 20
# The most spans on each axis, in a Box's order. The search's memory is in proportion to them.
MAX_SPANS = dict.fromkeys(
    ("source address", "destination address", "source port", "destination port"), 1 << 21
)
MAX_SPANS["protocol and flag"] = 1 << 22

# Text that was pasted from a page has no-break spaces and dashes; files that were joined have several marks.
_PLAIN = {0xA0: " ", 0x2013: "-", 0xFEFF: None, 0x200B: None, 0x1A: None}


class Rule(NamedTuple):
    """One rule of a `RuleTable`."""

    line: int
    action: str
    """"allow" or "deny"."""
    text: str
    """As it was written, with single spaces and no comment."""


class Reader:
    """Collects the rules of one text. Its errors name `source` and the line."""

    def __init__(self, source: str, pieces: Iterable[str]) -> None:
        self.rules: list[Rule] = []
        self.boxes: list[Box] = []
        self.default: str | None = None
        self._columns: Columns | None = None
        self._spans = dict.fromkeys(MAX_SPANS, 0)
        for number, line in enumerate(whole_lines(pieces), 1):
            try:
                self._read(line, number)
            except ValueError as problem:
                raise InputError(f"{source}, line {number}: {problem}") from None

    def _read(self, line: str, number: int) -> None:
        if len(line) > LONGEST_LINE:
            raise ValueError(f"the line is longer than {LONGEST_LINE:,} characters")
        whole = line if line.isascii() and "\x1a" not in line else line.translate(_PLAIN)
        line = whole.partition("#")[0]
        bare = line.strip().lstrip(' \t,;"')
        if not bare.strip() or (number == 1 and bare[:-1].lower() == "sep="):  # a hint for Excel
            return
        if "\0" in line:
            raise ValueError("this is not text; a rule file has one rule a line")
        if bare.startswith("@"):
            return self._add(number, line, "allow", classbench.box(bare))
        if self._columns and self._columns.has_action:
            found = self._columns.read(whole if line.count('"') % 2 else line)  # a quoted cell may hold a #
            first = found.pop("action", "")
            if first.startswith("default ") and not found:
                return self._set_default(first.split()[1:])
            return self._add(number, line, words.action(first), words.box(found))
        first, *rest = words.split(bare) or [bare]
        if first == "default":
            return self._set_default(rest)
        if first not in words.ACTIONS and not (self.rules or self._columns):
            return self._read_title(line, first)
        self._add(number, line, words.action(first), words.box(words.conditions(rest)))

    def _read_title(self, line: str, first: str) -> None:
        """Anything but the names of columns is refused, since it may be a misspelt rule."""
        try:
            if not Columns.is_title(line):
                words.action(first)
        except ValueError as problem:
            raise ValueError(f"{problem}; if this line is a title, put # before it") from None
        self._columns = Columns(line)

    def _set_default(self, rest: list[str]) -> None:
        if len(rest) != 1 or rest[0] not in words.ACTIONS:
            raise ValueError("write 'default allow' or 'default deny'")
        if self.default:
            raise ValueError("the default is given twice")
        self.default = words.ACTIONS[rest[0]]

    def _add(self, number: int, line: str, action: str, box: Box) -> None:
        if len(self.rules) == MAX_RULES:
            raise ValueError(f"the table is full: it holds {MAX_RULES:,} rules")
        for (axis, most), spans in zip(MAX_SPANS.items(), box, strict=True):
            self._spans[axis] += len(spans)
            if self._spans[axis] > most:
                raise ValueError(f"the table is full: it holds {most:,} {axis} ranges")
        self.rules.append(Rule(number, action, " ".join(line.split())))
        self.boxes.append(box)
