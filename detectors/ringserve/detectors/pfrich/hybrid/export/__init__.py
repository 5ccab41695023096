"""``ringserve export pfrich``."""
