"""How calls reach the services: the interface, and the two transports that implement it."""
