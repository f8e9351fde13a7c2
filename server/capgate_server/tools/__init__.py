"""The tools, and all that they share. Adding one touches this package alone."""
