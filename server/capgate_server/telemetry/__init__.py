"""Logs, metrics and traces. None of them holds a secret, a parameter or provider text."""
