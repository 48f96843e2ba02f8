"""Telling classes apart, if need be with scores that are flat in some variables."""
