"""A datacard's significance, from the formulas in Combine's documentation and with plain SciPy.

It stands in for Combine where that is not built. `test_one_model.py` holds it to Combine's figures.
"""

import numpy as np
import uproot
from scipy import optimize


def _step(x):
    x = np.clip(x, -1, 1)
    return x * (3 * x**4 - 10 * x**2 + 15) / 8


def _log_normal(pull, down, up):
    high, low = np.log(up), -np.log(down)
    return np.exp(pull * (high + low + _step(2 * pull) * (high - low)) / 2)


class Card:
    def __init__(self, folder):
        lines = (folder / "datacard.txt").read_text().splitlines()
        rows = [line.split() for line in lines if line[0] not in "#-"]
        first = next(place for place, row in enumerate(rows) if row[0] == "rate")
        self.columns = list(zip(*(row[1:] for row in rows[first - 3 : first + 1]), strict=True))
        rest = rows[first + 1 :]
        self.systematics = {r[0]: r[2:] for r in rest if r[1] in ("lnN", "shape", "shape?")}
        self.factors = [(row[0], row[2], row[3]) for row in rest if row[1] == "rateParam"]
        self.statistics = {row[0]: row[2:] for row in rest if row[1] == "autoMCStats"}
        with uproot.open(folder / "shapes.root") as file:
            found = file.items(filter_classname="TH1D", cycle=False)
            self.shapes = {name: np.array([h.values(), h.variances()]) for name, h in found}

    def _process(self, place, values):
        channel, process, number, rate = self.columns[place]
        nominal, variances = self.shapes[f"{channel}/{process}"]
        assert np.isclose(nominal.sum(), float(rate), rtol=1e-8, atol=0)
        scale = values["r"] if int(number) <= 0 else 1
        for name, *where in self.factors:
            scale *= values[name] if where == [channel, process] else 1
        bins = nominal.copy()
        for name, cells in self.systematics.items():
            pull = values[name]
            if cells[place] == "-":
                continue
            if f"{channel}/{process}__{name}Up" not in self.shapes:
                *down, up = map(float, cells[place].split("/"))
                scale *= _log_normal(pull, down[0] if down else 1 / up, up)
                continue
            up, down = (self.shapes[f"{channel}/{process}__{name}{s}"][0] for s in ("Up", "Down"))
            if self.statistics[channel][2] == "1":
                ratios = down.sum() / nominal.sum(), up.sum() / nominal.sum()
                scale *= _log_normal(pull, *ratios)
                down, up = down / ratios[0], up / ratios[1]
            bins += pull / 2 * (up - down + _step(pull) * (up + down - 2 * nominal))
        return np.array([scale * bins.clip(0), scale**2 * variances])

    def predicted(self, values):
        """The means and variances of all bins."""
        assert all(each[0] == "0" for each in self.statistics.values()), "it has no Poisson terms"
        sums = dict.fromkeys(self.statistics, 0)
        for place, (channel, *_) in enumerate(self.columns):
            sums[channel] = sums[channel] + self._process(place, values)
        return np.hstack(list(sums.values()))

    def significance(self):
        nominal = dict.fromkeys(self.systematics, 0.0) | {each[0]: 1.0 for each in self.factors}
        counts = self.predicted(nominal | {"r": 1})[0]

        def deviance(point):
            values = dict(zip(nominal, point, strict=False))
            mean, variance = self.predicted(values | {"r": 0})
            variance += 1e-7 * counts
            best = (mean - variance + np.sqrt((mean - variance) ** 2 + 4 * counts * variance)) / 2
            of_bins = 2 * (best - counts + counts * np.log(counts / best))
            of_bins += (best - mean) ** 2 / variance
            return of_bins.sum() + sum(values[name] ** 2 for name in self.systematics)

        return (
            optimize.minimize(deviance, [*nominal.values(), 0], method="Powell", tol=1e-8).fun
            ** 0.5
        )
