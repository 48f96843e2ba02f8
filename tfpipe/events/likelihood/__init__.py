"""Fits of a pyhf workspace. Nothing here knows of configs, regions or files.

pyhf defines the model, but has no derivatives without a tensor library, and its minimisers treat
the statistics of each bin as one more parameter to search for. `model` therefore evaluates the
same yields with their derivatives, `bins` solves for those parameters in closed form, and
`minimiser` is Newton's method on the few that remain.
"""
