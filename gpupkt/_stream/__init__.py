"""Streams: packets gathered into arrays, the stages that work on those, and arrays sent as packets."""
