"""``ringserve train pfrich``."""
