"""``ringserve train rich1_yolo``."""
