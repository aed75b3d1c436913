"""The packet view: plain Python that runs as it is, or compiled for the CPU or the GPU."""

from gpupkt._packet.view import Packet

__all__ = ["Packet"]
