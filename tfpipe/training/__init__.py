"""Strategy, training loop and checkpoints. Knows a recipe's interface, but no kind of data."""
