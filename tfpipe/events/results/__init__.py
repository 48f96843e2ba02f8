"""What follows from the trained folds: scores, predictions and an export."""
