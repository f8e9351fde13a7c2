"""Read tools that are declared in YAML files."""
