"""gRPC on the event loop's own sockets. libnghttp2 speaks HTTP/2, and the rest is here."""
