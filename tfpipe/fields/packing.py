"""How stored values stand for physical ones, and which of them are missing, by CF's attributes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfpipe.base.arrays import Array, DType

# What NetCDF leaves in cells that were never written.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True)
class Packing:
    """How the stored values of a variable become physical ones, and which of them are missing.

    Attributes:
        scale, offset: a physical value is the stored one times `scale`, plus `offset`.
        fills: the stored values that mean "missing", after `reinterpreted`.
        valid: the lowest and the highest valid stored value, after `reinterpreted`.
        view: the type to reinterpret the stored bytes as, if `_Unsigned` asks for one.
    """

    scale: float = 1.0
    offset: float = 0.0
    fills: Array = field(default_factory=lambda: np.empty(0))
    valid: tuple[float, float] = (-np.inf, np.inf)
    view: str | None = None

    @classmethod
    def from_attributes(
        cls, attributes: Mapping[Hashable, Any], dtype: DType, is_netcdf: bool
    ) -> "Packing":
        """Read the packing of a variable that is stored as `dtype` from its CF attributes."""
        dtype = dtype.newbyteorder("=")
        scale, offset = _linear(attributes)
        sign = {"true": "u", "false": "i"}.get(str(attributes.get("_Unsigned")).lower())
        view = f"{sign}{dtype.itemsize}" if sign and dtype.kind in "iu" else None
        fills = _numbers(attributes, "_FillValue", "missing_value").astype(np.float64)
        # A plain integer may well be a count that reaches the default.
        has_default = is_netcdf and (dtype.kind == "f" or (scale, offset) != (1, 0))
        if has_default and "_FillValue" not in attributes and not view:
            fills = np.append(fills, _DEFAULT_FILLS.get(dtype.str[1:], np.nan))
        with np.errstate(all="ignore"):
            fills = np.unique(fills[np.isfinite(fills)].astype(dtype)).view(view or dtype)
        valid = _stored_range(attributes, dtype, view, scale, offset)
        return cls(scale, offset, fills, valid, view)

    @classmethod
    def after_decoding(
        cls, attributes: Mapping[Hashable, Any], encoding: Mapping[Hashable, Any]
    ) -> "Packing":
        """Return the packing of values that xarray has unpacked and masked.

        Only the valid range is left, since xarray does not apply it.
        """
        dtype = np.dtype(encoding["dtype"])
        stored = cls.from_attributes({**attributes, **encoding}, dtype, is_netcdf=True)
        slack = 0 if dtype.kind == "f" else 0.25
        low, high = np.add(stored.valid, [-slack, slack])
        if "_FillValue" not in encoding:  # NetCDF's default, which lies at the edge of its type
            defaults: list[Any] = [np.float32(_DEFAULT_FILLS["f4"]), *_DEFAULT_FILLS.values()]
            for fill in np.intersect1d(stored.fills, defaults).tolist():
                margin = 0.5 if slack else abs(fill) / 2
                inside = fill - np.sign(fill) * margin
                if fill < 0:
                    low = max(low, inside)
                else:
                    high = min(high, inside)
        low, high = sorted(limit * stored.scale + stored.offset for limit in (low, high))
        return cls(valid=(low, high))

    @property
    def masks(self) -> bool:
        """Whether any stored value stands for a missing one."""
        return bool(len(self.fills)) or bool(np.isfinite(self.valid).any())

    def reinterpreted(self, stored: Array) -> Array:
        return stored.view(self.view) if self.view else stored

    def unpacked(self, stored: Array) -> Array:
        """Return the values in physical units and float32, with NaN where one is missing."""
        values = (stored * np.float64(self.scale) + self.offset).astype(np.float32)
        missing = ~np.isfinite(values)
        if self.masks:
            missing |= self.is_missing(stored)
        values[missing] = np.nan
        return values

    def is_missing(self, stored: Array) -> Array:
        if np.isfinite(self.valid).any():
            missing = (stored < self.valid[0]) | (stored > self.valid[1])
            fills = self.fills
        else:
            missing = stored == self.fills[0]
            fills = self.fills[1:]
        for value in fills:
            missing |= stored == value
        return missing


def _numbers(attributes: Mapping[Hashable, Any], *keys: str) -> Array:
    """Return all numbers that these attributes hold, in one array."""
    found = [np.ravel(attributes[key]) for key in keys if key in attributes]
    return np.concatenate(found) if found else np.empty(0)


def _stored_range(
    attributes: Mapping[Hashable, Any], dtype: DType, view: str | None, scale: float, offset: float
) -> tuple[float, float]:
    """Return the valid range in stored values. A limit that is not stated is infinite."""
    limits = _valid_range(attributes)
    if limits.dtype.kind == "f" and dtype.kind != "f":  # then it is in physical units
        limits = np.sort((limits - offset) / scale) + np.array([-0.5, 0.5])
    elif view and limits.dtype.kind in "iu":
        limits = limits.astype(dtype).view(view)
    low, high = np.where(_is_stated(attributes), limits, [-np.inf, np.inf]).tolist()
    if dtype.kind == "f":  # or a limit in double precision would cut off its own value
        low, high = np.array([low, high]).astype(dtype).tolist()
    return low, high


def _linear(attributes: Mapping[Hashable, Any]) -> tuple[float, float]:
    """Return the scale and the offset."""
    scale = attributes.get("scale_factor", 1)
    offset = attributes.get("add_offset", 0)
    return float(np.ravel(scale)[0]), float(np.ravel(offset)[0])


def _valid_range(attributes: Mapping[Hashable, Any]) -> Array:
    """Return both limits in their stated type. One that is not stated repeats the other."""
    if "valid_range" in attributes:
        return np.ravel(attributes["valid_range"])
    stated = [
        np.ravel(attributes[key])[0] for key in ("valid_min", "valid_max") if key in attributes
    ]
    return np.array([stated[0], stated[-1]] if stated else [0, 0])


def _is_stated(attributes: Mapping[Hashable, Any]) -> list[bool]:
    """Tell for the lower and the upper limit whether the attributes state it."""
    return ["valid_range" in attributes or key in attributes for key in ("valid_min", "valid_max")]
