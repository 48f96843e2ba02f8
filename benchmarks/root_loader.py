"""ROOT's own batch loader, for a Python that has ROOT. Each line on stdin starts one pass."""

import sys

import numpy as np
import ROOT

path, batch_size, chunk_rows, block_rows = sys.argv[1], *map(int, sys.argv[2:])
for _ in sys.stdin:
    batches, _ = ROOT.TMVA.Experimental.CreateNumPyGenerators(
        ROOT.RDataFrame("events", path), batch_size, chunk_rows, block_rows, shuffle=True
    )
    for number, batch in enumerate(batches):
        if number == 0:
            np.save(f"{path}.npy", batch)
        print("batch", flush=True)
    print("end", flush=True)
