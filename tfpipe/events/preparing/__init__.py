"""From a file's columns to stored events, and from those to the rows of a fold."""
