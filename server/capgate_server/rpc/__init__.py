"""The gRPC edge: authentication, servicers, statuses and listeners."""
