"""Predicting numbers, each with an interval."""
