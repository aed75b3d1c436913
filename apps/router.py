"""An IPv4 and IPv6 router: the program behind `gpupkt route`."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import gpupkt
from gpupkt.kernels import CheckIP, DecrementTTL, Route


def build(
    routes: str | os.PathLike[str], source: str, outputs: Sequence[str], **settings: Any
) -> gpupkt.Pipeline:
    """Routes packets from `source` by a route file, in which `dev N` is `outputs[N]`."""
    table = gpupkt.RouteTable.load(routes)
    return gpupkt.Pipeline(source, [CheckIP(), Route(table), DecrementTTL()], outputs, **settings)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit("usage: router.py ROUTES IN OUT [OUT ...]")
    print(build(sys.argv[1], sys.argv[2], sys.argv[3:]).run())
