"""The functions of expressions that a config defines by files: corrections, and the lumi mask."""
