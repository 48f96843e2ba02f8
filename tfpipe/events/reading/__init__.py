"""From the files of each process to its selected events, with their ids, folds and weights."""
