"""The ports that go through the Linux network stack: `udp://`, `tcp://` and `iface:`."""
