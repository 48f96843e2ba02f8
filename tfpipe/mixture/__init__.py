"""One mixture of streams. `MultiDataset` and the task mixture are views of it."""
