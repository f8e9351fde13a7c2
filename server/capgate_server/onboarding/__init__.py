"""Making, checking and removing connections."""
