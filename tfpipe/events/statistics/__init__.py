"""From the table of histograms to a model, and to what its fits say."""
