"""Pacing, which any output port can have."""

from gpupkt._ports.pacing.pace import Pace

__all__ = ["Pace"]
