"""What a model of events is trained for. Each objective is a folder; `base` says what it holds."""
