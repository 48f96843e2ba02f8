"""What follows from the trained folds: scores, a report and an export."""
