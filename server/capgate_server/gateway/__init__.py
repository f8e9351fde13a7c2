"""One tool call: its limits, its gates, its execution and its audit."""
