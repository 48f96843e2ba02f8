"""The histograms of `benchmarks/histograms.py` as one would fill them without tfpipe.

Run as `histograms_by_hand.py EXPORT_FOLDER`. It takes the bins from `bins.json`.
"""

import json
import pickle
import sys
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import onnxruntime
import uproot

BATCH = 2048  # which is quicker than whole blocks


def routed(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def scores(features, ids):
        batches = (slice(first, first + BATCH) for first in range(0, len(ids), BATCH))
        feeds = ({"features": features[rows], "event_id": ids[rows]} for rows in batches)
        return np.concatenate([session.run(["scores"], feed)[0][:, 0] for feed in feeds])

    return scores


def inputs_of(events, met, names):
    jets = events.Jet_pt[events.Jet_pt > 30]
    computed = {"met": met, "ht": ak.sum(jets, axis=1), "jets": ak.num(jets)}
    return {
        name: np.asarray(computed[name] if name in computed else events[name]) for name in names
    }


def main(folder):
    config = json.loads(Path("tfpipe.yaml").read_text())
    names = config["data"]["features"]
    axes = json.loads(Path("bins.json").read_text())
    factors = {"nominal": 1.0} | json.loads(Path("factors.json").read_text())
    model = routed(folder)
    filled = {}
    for process in config["data"]["processes"]:
        for events in uproot.iterate(f"{process['files']}:Events", step_size=200_000):
            for variation, factor in factors.items():
                met = np.asarray(events.met, np.float64) * factor
                selected = events[met > 20]
                values = inputs_of(selected, met[met > 20], names)
                features = np.column_stack(list(values.values())).astype(np.float32)
                values["score_signal"] = model(features, np.asarray(selected.event))
                for index, (variable, edges) in enumerate(axes):
                    key = (index, process["name"], variation)
                    if key not in filled:
                        is_regular = np.ptp(np.diff(edges)) < 1e-9
                        regular = hist.axis.Regular(len(edges) - 1, edges[0], edges[-1])
                        axis = regular if is_regular else hist.axis.Variable(edges)
                        filled[key] = hist.Hist(axis, storage=hist.storage.Weight())
                    filled[key].fill(values[variable], weight=np.asarray(selected.weight))
    Path("store").mkdir(exist_ok=True)
    Path("store/histograms.pickle").write_bytes(pickle.dumps(filled))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
