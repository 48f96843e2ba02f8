"""The config of `kind: events`, and what follows from it alone."""
