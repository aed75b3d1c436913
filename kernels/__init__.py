"""The stage library."""
