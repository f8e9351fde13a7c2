"""A stand-in for self-hosted Nango 0.71, quirks included."""
