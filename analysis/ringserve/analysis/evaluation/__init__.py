"""Judge models on labelled events."""
