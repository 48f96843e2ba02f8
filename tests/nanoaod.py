"""Synthetic NanoAOD, and examples/nanoaod.yaml calculated separately with awkward and vector."""

import awkward as ak
import numpy as np
import uproot
import vector

TRIGGERS = ["HLT_IsoMu20", "HLT_IsoTkMu20", "HLT_Ele23_WPLoose_Gsf"]
KINEMATICS = ["pt", "eta", "phi", "mass"]
FURTHER = {
    "Muon": ["pfRelIso04_all"],
    "Electron": ["cutBased"],
    "Jet": ["jetId", "btagCSVV2"],
}
BRANCHES = [f"{name}_{field}" for name in FURTHER for field in (*KINEMATICS, *FURTHER[name])]
BRANCHES += [*TRIGGERS, "MET_pt", "MET_phi", "genWeight", "run", "luminosityBlock", "event"]


def write_nanoaod(path, events, basket=50_000):
    rng = np.random.default_rng(0)

    def objects(count, mean, **further):
        lengths = rng.poisson(mean, count)
        size = lengths.sum()
        floats = {
            "pt": 5 + rng.exponential(35, size),
            "eta": rng.normal(0, 1.5, size),
            "phi": rng.uniform(-np.pi, np.pi, size),
            "mass": rng.exponential(3, size),
        }
        fields = {name: values.astype(np.float32) for name, values in floats.items()}
        fields |= {name: draw(size) for name, draw in further.items()}
        return ak.unflatten(ak.zip(fields), lengths)

    def choice(*values):
        return lambda size: rng.choice(np.array(values, np.int32), size)

    with uproot.recreate(path) as file:
        for start in range(0, events, basket):
            count = min(basket, events - start)
            columns = {
                "Muon": objects(
                    count, 0.9, pfRelIso04_all=lambda size: 0.3 * rng.random(size, "f4")
                ),
                "Electron": objects(count, 0.9, cutBased=choice(0, 1, 4)),
                "Jet": objects(
                    count,
                    5,
                    jetId=choice(0, 2, 6, 6),
                    btagCSVV2=lambda size: rng.random(size, np.float32),
                ),
                **{name: rng.random(count) < 0.4 for name in TRIGGERS},
                "MET_pt": rng.exponential(40, count).astype(np.float32),
                "MET_phi": rng.uniform(-np.pi, np.pi, count).astype(np.float32),
                "genWeight": rng.choice(np.float32([-200, 200, 200, 200]), count),
                "run": np.ones(count, np.uint32),
                "luminosityBlock": (np.arange(start, start + count) // 100).astype(np.uint32),
                "event": np.arange(start, start + count, dtype=np.uint64),
            }
            if not start:
                types = {k: v.type.content if k in FURTHER else v.dtype for k, v in columns.items()}
                file.mktree("Events", types)
            file["Events"].extend(columns)


def calculate(events, precision=np.float64):
    """The selected events' numbers, generator weights, inputs, and whether they have a muon."""

    def collection(name):
        fields = {f: ak.values_astype(events[f"{name}_{f}"], precision) for f in KINEMATICS}
        return vector.zip(fields | {field: events[f"{name}_{field}"] for field in FURTHER[name]})

    muons, electrons, jets = map(collection, FURTHER)
    muons = muons[(muons.pt > 15) & (abs(muons.eta) < 2.4) & (muons.pfRelIso04_all < 0.25)]
    electrons = electrons[
        (electrons.pt > 15) & (abs(electrons.eta) < 2.5) & (electrons.cutBased >= 1)
    ]
    leptons = vector.zip(
        {f: ak.concatenate([getattr(electrons, f), getattr(muons, f)], axis=1) for f in KINEMATICS}
    )
    leptons = leptons[ak.argsort(leptons.pt, ascending=False)]
    jets = jets[(jets.pt > 15) & (abs(jets.eta) < 4.7) & (jets.jetId & 2 > 0)]
    jet, lepton = ak.unzip(ak.cartesian([jets, leptons], nested=True))
    jets = jets[ak.all(jet.deltaR(lepton) > 0.4, axis=2)]
    fired = events[TRIGGERS[0]] | events[TRIGGERS[1]] | events[TRIGGERS[2]]
    selected = fired & (ak.num(leptons) >= 1) & (ak.num(jets) >= 1)
    leptons, jets, events = ak.pad_none(leptons[selected], 2), jets[selected], events[selected]
    best = ak.pad_none(jets[ak.argsort(jets.btagCSVV2, ascending=False)], 2)
    met = vector.zip({f: ak.values_astype(events[f"MET_{f}"], precision) for f in ("pt", "phi")})
    lead, slots = leptons[:, 0], ak.pad_none(jets, 3, clip=True)
    flat = [
        (best[:, 0] + best[:, 1]).mass,
        best[:, 0].deltaR(best[:, 1]),
        (lead + leptons[:, 1]).mass,
        np.sqrt(2 * lead.pt * met.pt * (1 - np.cos(lead.deltaphi(met)))),
        *(met.pt, lead.pt, best[:, 0].pt, best[:, 0].btagCSVV2),
    ]
    columns = [ak.fill_none(column, -99999) for column in flat]
    columns += [ak.fill_none(slots.pt, 0), ak.fill_none(slots.eta, 0), ~ak.is_none(slots, axis=1)]
    return {
        "event": ak.to_numpy(events.event),
        "weight": ak.to_numpy(events.genWeight),
        "features": np.column_stack(list(map(ak.to_numpy, columns))).astype(np.float32),
        "has_muon": ak.to_numpy(ak.num(muons[selected]) > 0),
    }
