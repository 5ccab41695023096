"""``ringserve calibrate`` for every RICH1 model. It needs no labels."""
