"""The only code that speaks to Nango."""
