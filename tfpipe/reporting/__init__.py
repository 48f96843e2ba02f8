"""Pages, plots and metrics that the kinds of data share."""
