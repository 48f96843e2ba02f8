"""A config and a version's folder: what it holds, what it was made from, and making it."""
