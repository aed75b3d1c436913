"""Whole programs, written on the public API alone."""
