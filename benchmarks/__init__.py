"""Benchmarks and the soak. Everything runs on loopback and stops by itself."""
