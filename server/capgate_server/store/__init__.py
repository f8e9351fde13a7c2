"""The only code that speaks SQL. It names every column, since a later release may add some."""
