"""Learning the weight that turns one sample into another."""
