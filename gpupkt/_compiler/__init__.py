"""Turns Python stages into code for a device."""
