"""Everything that packets come from or go to, one module a kind."""
