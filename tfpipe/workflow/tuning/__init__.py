"""Searching for better settings of the model and its training, for every kind of data."""
