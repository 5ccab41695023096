"""``ringserve train meg2``."""
