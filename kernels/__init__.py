"""The stage library. Each stage is written on the public API, as a user's own would be."""

from gpupkt.kernels._ip import CheckIP, DecrementTTL
from gpupkt.kernels._route import Route

__all__ = ["CheckIP", "DecrementTTL", "Route"]
