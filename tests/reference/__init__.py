"""A slow, plain analysis that shares no code with tfpipe, and drawn studies to compare both on."""
