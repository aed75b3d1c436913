"""The stage that allows or denies packets by a list of rules."""

import os
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from gpupkt import Packet, RuleTable, Setup, Stage, Table

# The counts and actions are kept by `match`'s result plus two: cut-off headers, no rule, then each rule.
BAD_HEADER, NO_RULE, FIRST_RULE = range(3)


class ACL(Stage):
    """Passes or drops each packet by the first rule that it matches, and counts each rule's hits.

    Args:
        rules: A `RuleTable`, the path of a rule file, or a list of its lines.

    Drops:
        denied: The first matching rule says deny.
        no_rule: No rule matches, and the default is deny.
        bad_header: The IP header, the ports or the TCP flags are cut off (RFC 1858, section 3).
    """

    def __init__(self, rules: RuleTable | str | os.PathLike[str] | Iterable[str]) -> None:
        if not isinstance(rules, RuleTable):
            rules = RuleTable.load(rules) if isinstance(rules, str | os.PathLike) else RuleTable(rules)
        self._rules = rules
        self._counts = Table.zeros(FIRST_RULE + len(rules))

    @property
    def rules(self) -> RuleTable:
        return self._rules

    @property
    def hits(self) -> NDArray[np.int64]:
        """A copy of each rule's count, over every run so far. It can be read during one."""
        return np.asarray(self._counts[FIRST_RULE:])

    @property
    def default_hits(self) -> int:
        """The packets that matched no rule."""
        return int(self._counts[NO_RULE])

    def reset_hits(self) -> None:
        self._counts[:] = 0

    def build(self, setup: Setup) -> Callable[[Packet], None]:
        rules, counts = self._rules, self._counts
        allowed = np.array(["deny", rules.default, *(rule.action for rule in rules)]) == "allow"

        def acl(pkt: Packet) -> None:
            found = FIRST_RULE + rules.match(pkt)
            counts.add(found, 1)
            if allowed[found]:
                return None
            if found == BAD_HEADER:
                return pkt.drop("bad_header")
            if found == NO_RULE:
                return pkt.drop("no_rule")
            return pkt.drop("denied")

        return acl
