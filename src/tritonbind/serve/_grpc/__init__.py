"""The gRPC endpoints, on grpcio."""
