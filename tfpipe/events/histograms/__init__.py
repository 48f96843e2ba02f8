"""The histograms of each process, as it is and under each systematic."""
