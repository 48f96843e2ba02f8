"""The classifier, and one fold's training of it."""
