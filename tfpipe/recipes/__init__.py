"""All that a kind of data and the rest of tfpipe know of each other."""
