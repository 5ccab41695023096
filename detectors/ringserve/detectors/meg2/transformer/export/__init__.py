"""``ringserve export meg2``."""
