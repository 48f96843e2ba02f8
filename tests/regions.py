"""A small synthetic study with a mass peak, two charges and collision data."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

WINDOW = "opposite and 120 <= mass < 130"


def events(seed, count, peak=False, same_sign=0.1, weight=None):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "mass": rng.normal(125, 1.5, count) if peak else 80 + rng.exponential(70, count),
            "x": rng.normal(1.0 * peak, 1, count),
            "charge": np.where(rng.random(count) < same_sign, 1, -1),
            "year": rng.choice([2017, 2018], count),
            "event": 10**6 * seed + np.arange(count),
        }
    )
    return table if weight is None else table.assign(w=weight * rng.uniform(0.5, 1.5, count))


def write_study(data=None, **sections):
    """The collisions are the background, and a third as many events of either charge."""
    events(1, 2000, peak=True, same_sign=0, weight=0.01).to_parquet("sig.parquet")
    events(2, 6000, weight=0.2).to_parquet("bkg.parquet")
    pd.concat([events(3, 1200), events(4, 400, same_sign=0.5)]).to_parquet("data.parquet")
    write_config(data, **sections)


def write_config(data=None, processes=(), **sections):
    listed = [
        {"name": "sig", "files": "sig.parquet"},
        {"name": "bkg", "files": "bkg.parquet"},
        {"name": "data", "files": "data.parquet", "role": "data"},
        *processes,
    ]
    common = {"processes": listed, "features": ["mass", "x"], "weight": "w", "event_id": "event"}
    common["define"] = {"opposite": "charge < 0"}
    config = {"data": common | (data or {}), "training": {"folds": 2}} | sections
    Path("tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def qcd(**further):
    return {"name": "qcd", "role": "data_driven", "define": {"opposite": "charge > 0"}, **further}


def row_of(table, **keys):
    """The one row with these keys; by default, a nominal yield."""
    for key, value in ({"variation": "nominal", "use": "yield"} | keys).items():
        table = table[table[key] == value]
    (row,) = table.itertuples()
    return row
