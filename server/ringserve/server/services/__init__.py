"""The gRPC services, each written once for both transports."""
