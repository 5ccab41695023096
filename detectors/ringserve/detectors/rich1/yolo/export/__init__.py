"""``ringserve export rich1_yolo``."""
