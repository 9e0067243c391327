"""What Triton's headers and .proto files say, and the stored form of that."""
