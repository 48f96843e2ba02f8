"""A toy kind of data: fitting a straight line. A test copies this folder into tfpipe."""
