"""A stand-in for the parts of Slack that capgate uses."""
