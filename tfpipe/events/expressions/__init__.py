"""The language of selections, definitions and weights."""
