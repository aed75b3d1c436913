"""Tables of flows that stages search and change."""

from gpupkt._flows.table import FlowTable

__all__ = ["FlowTable"]
