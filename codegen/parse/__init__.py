"""Sources to facts. The only user of libclang and of protobuf's compiler."""
