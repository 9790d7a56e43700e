"""What the end-to-end tests stand on: daemons, a gRPC client that shares no code with libdsec, and leak checks."""
