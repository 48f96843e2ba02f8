"""From held-out scores to an expected significance and limit."""
