"""The report of a trained classifier: one page, and each of its plots as a file."""
