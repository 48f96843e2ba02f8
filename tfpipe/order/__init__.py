"""Which row stands where in a stream: integer arithmetic, with no file and no state.

The results are part of the promise that a seed fixes a stream. Tests pin them.
"""
