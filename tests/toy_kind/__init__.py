"""A toy kind of data: fitting a straight line. A test installs it as another package."""
