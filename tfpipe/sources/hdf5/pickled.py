"""The lists and dicts that PyTables keeps in attributes, read without running anything."""

import io
import pickle
from typing import Any

import h5py


class _Inert:
    """Stands in for every class and function that a pickle names."""

    def __init__(self, *arguments: object, **options: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        pass


class _DataOnly(pickle.Unpickler):
    """Unpickles plain values, and never imports or calls what a pickle names."""

    def find_class(self, module: str, name: str) -> type:
        return _Inert


def attribute(node: h5py.HLObject, name: str, default: object = None) -> Any:
    """The value of an attribute, with bytes decoded as text or as a pickle of plain values."""
    value = node.attrs.get(name, default)
    if isinstance(value, h5py.Empty):
        return default
    if not isinstance(value, bytes):
        return value
    if value.endswith(b"."):  # as every pickle does
        try:
            return _DataOnly(io.BytesIO(value), encoding="utf-8").load()
        except Exception:  # a name may end so too
            pass
    return value.decode()


def is_plain(value: object) -> bool:
    """Whether nothing in it needed code to be made."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return not isinstance(value, _Inert) and value is not _Inert
