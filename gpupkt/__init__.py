"""Packet pipelines written in Python that run on the CPU or an NVIDIA GPU."""
