"""One folder a detector, and inside it one for each of its models."""
