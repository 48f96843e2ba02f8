"""The table of histograms, by region, variable, process and variation.

`plan` and `views` say what is asked of each file, and `sweep` reads it once for all of that.
`choosing` finds the bins and `blinding` the hidden events; together they are the `layout`.
Each file is then summed up, `merging` makes the `table` of those `sums`, and all else reads that.
"""
