"""The data against the stacked prediction, drawn from the table of histograms."""
