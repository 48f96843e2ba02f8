"""Synthetic proton collisions with two leptons, for the demo.

Particles decay isotropically with real masses and conserved four-momentum, and a simple detector
smears and cuts them. It is no substitute for an event generator.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import Array

# Masses and widths in GeV.
_Z = (91.19, 2.50)
_W = (80.37, 2.09)
_TOP = 172.6
_HIGGS = 125.2
_BOTTOM = 4.18


class _Collision(NamedTuple):
    """Four-momenta (E, px, py, pz) of shape (4, events)."""

    leptons: tuple[Array, Array]
    invisible: Array
    jets: list[Array]


def _mass(momentum: Array) -> Array:
    return np.sqrt(np.maximum(momentum[0] ** 2 - (momentum[1:] ** 2).sum(0), 1e-9))


def _resonance(rng: np.random.Generator, mass_and_width: tuple[float, float], count: int) -> Array:
    """Breit-Wigner masses, cut off at eight widths."""
    mass, width = mass_and_width
    return mass + width / 2 * np.tan(rng.uniform(-1, 1, count) * np.arctan(16))


def _produce(rng: np.random.Generator, mass: Array, mean_pt: float) -> tuple[Array, Array]:
    """A system of this mass, and the jet that it recoils against."""
    pt = rng.exponential(mean_pt, len(mass))
    phi = rng.uniform(-np.pi, np.pi, len(mass))
    rapidity, jet_eta = rng.normal(0, 1.2, (2, len(mass)))
    px = pt * np.cos(phi)
    py = pt * np.sin(phi)
    mt = np.hypot(mass, pt)
    system = np.stack([mt * np.cosh(rapidity), px, py, mt * np.sinh(rapidity)])
    return system, np.stack([pt * np.cosh(jet_eta), -px, -py, pt * np.sinh(jet_eta)])


def decay(
    rng: np.random.Generator, parent: Array, one: Array | float, other: Array | float
) -> tuple[Array, Array]:
    """Two daughters of these masses, isotropic in the parent's rest frame."""
    mass = _mass(parent)
    energy = (mass**2 + one**2 - other**2) / (2 * mass)
    direction = rng.normal(size=(3, len(mass)))
    momentum = direction / np.linalg.norm(direction, axis=0) * np.sqrt(energy**2 - one**2)
    along = (parent[1:] * momentum).sum(0)
    boosted = momentum + parent[1:] * (along / (parent[0] + mass) + energy) / mass
    first = np.concatenate([[(parent[0] * energy + along) / mass], boosted])
    return first, parent - first


def _pair(rng: np.random.Generator, one: Array, other: Array, excess: float) -> tuple[Array, ...]:
    """Two particles of these masses, and the jet that they recoil against."""
    system, jet = _produce(rng, one + other + rng.gamma(1.5, excess, len(one)), 25)
    return *decay(rng, system, one, other), jet


def _drell_yan(rng: np.random.Generator, count: int) -> _Collision:
    boson, jet = _produce(rng, _resonance(rng, _Z, count), 22)
    return _Collision(decay(rng, boson, 0, 0), np.zeros((4, count)), [jet])


def _leptonic(rng: np.random.Generator, bosons: list[Array], jets: list[Array]) -> _Collision:
    """A collision in which each of two W bosons decays to a lepton and a neutrino."""
    (one, neutrino), (other, antineutrino) = (decay(rng, boson, 0, 0) for boson in bosons)
    return _Collision((one, other), neutrino + antineutrino, jets)


def _w_pair(rng: np.random.Generator, count: int) -> _Collision:
    *bosons, jet = _pair(rng, _resonance(rng, _W, count), _resonance(rng, _W, count), 60)
    return _leptonic(rng, bosons, [jet])


def _top_pair(rng: np.random.Generator, count: int) -> _Collision:
    *tops, jet = _pair(rng, np.full(count, _TOP), np.full(count, _TOP), 110)
    decays = [decay(rng, top, _resonance(rng, _W, count), _BOTTOM) for top in tops]
    return _leptonic(rng, [boson for boson, _ in decays], [jet, *(quark for _, quark in decays)])


def _invisible_higgs(rng: np.random.Generator, count: int) -> _Collision:
    boson, higgs, jet = _pair(rng, _resonance(rng, _Z, count), np.full(count, _HIGGS), 70)
    return _Collision(decay(rng, boson, 0, 0), higgs, [jet])


def _detect(rng: np.random.Generator, collision: _Collision) -> dict[str, Array]:
    """The measured columns of the events whose two leptons the detector accepts."""
    count = collision.invisible.shape[1]
    one, other = (lepton * rng.normal(1, 0.02, count) for lepton in collision.leptons)
    harder = np.hypot(*one[1:3]) > np.hypot(*other[1:3])
    leptons = {"lep1": np.where(harder, one, other), "lep2": np.where(harder, other, one)}
    columns: dict[str, Array] = {}
    accepted = np.ones(count, bool)
    for name, lepton in leptons.items():
        pt = np.hypot(*lepton[1:3])
        eta = np.arcsinh(lepton[3] / pt)
        phi = np.arctan2(lepton[2], lepton[1])
        columns |= {f"{name}_pt": pt, f"{name}_eta": eta, f"{name}_phi": phi}
        accepted &= (pt > 10) & (np.abs(eta) < 2.5)
    jet_pt = np.stack([np.hypot(*jet[1:3]) * rng.normal(1, 0.12, count) for jet in collision.jets])
    ht = (np.where(jet_pt > 30, jet_pt, 0)).sum(0)
    missing = collision.invisible[1:3] + rng.normal(size=(2, count)) * np.sqrt(150 + ht)
    columns |= {"mll": _mass(one + other), "met": np.hypot(*missing), "ht": ht}
    columns["met_phi"] = np.arctan2(missing[1], missing[0])
    columns["jet1_pt"] = np.where(ht > 0, jet_pt.max(0), -99999)
    measured = {name: values[accepted].astype(np.float32) for name, values in columns.items()}
    return measured | {"n_jets": (jet_pt > 30).sum(0, dtype=np.int32)[accepted]}


# For each file: the process, the events to generate, and the fraction of negative weights.
_SAMPLES: dict[str, tuple[Callable[[np.random.Generator, int], _Collision], int, float]] = {
    "zh": (_invisible_higgs, 3_000, 0.03),
    "dy_1": (_drell_yan, 40_000, 0.15),
    "dy_2": (_drell_yan, 40_000, 0.15),
    "ttbar": (_top_pair, 30_000, 0.01),
    "ww": (_w_pair, 8_000, 0.05),
}


def write_collisions(folder: Path) -> None:
    for index, (name, (process, count, negative)) in enumerate(_SAMPLES.items()):
        rng = np.random.default_rng(index)
        columns = _detect(rng, process(rng, count))
        kept = len(columns["met"])
        sign = np.where(rng.random(kept) < negative, -1, 1)
        columns["weight"] = (sign * rng.lognormal(0, 0.2, kept)).astype(np.float32)
        columns["event"] = index * 10**6 + np.arange(kept)
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.attrs["description"] = "Synthetic events from tfpipe's demo generator"
            file.update(columns)
