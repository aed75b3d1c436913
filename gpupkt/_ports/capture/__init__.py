"""Capture files and pipes: pcap and pcapng, in and out."""

from gpupkt._ports.capture.port import CapturePort, Captures

__all__ = ["CapturePort", "Captures"]
