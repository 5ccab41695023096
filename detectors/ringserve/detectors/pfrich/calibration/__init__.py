"""``ringserve calibrate`` for both pfRICH models. It needs no labels."""
