"""The format of a file, by its name and by its first bytes."""

from pathlib import Path

import h5py

from tfpipe.base.errors import DataError
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.text import COMPRESSIONS

_SUFFIXES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4"), "HDF5"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    ".root": "ROOT",
    **dict.fromkeys((".csv", ".tsv", ".tab"), "CSV"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "Arrow"),
    **dict.fromkeys((".npy", ".npz"), "NumPy"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSONL"),
    ".zarr": "Zarr",
    **dict.fromkeys((".txt", ".dat", ".nt", ".gaf", ".fasta", ".fa", ".faa"), "text"),
}
_SIGNATURES = {
    b"\x89HDF\r\n\x1a\n": "HDF5",
    b"ARROW1\0": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"\x93NUMPY": "NumPy",
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "NetCDF3"),
}
_UNREAD = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"version https://git-lfs": "a Git LFS pointer. Fetch it with git lfs pull",
    b"<!DOCTYPE html": "a web page. Download it again",
    b"GRIB\0": "a GRIB file. Convert it to NetCDF",
    b"\x0e\x03\x13\x01": "an HDF4 file. Convert it to HDF5",
    b"\x80\x04\x95": "a pickle, which tfpipe never loads. Save it as Parquet",
    b"\x80\x05\x95": "a pickle, which tfpipe never loads. Save it as Parquet",
}
_TEXT_FORMATS = ("CSV", "JSONL", "text")


def is_zarr(path: Location) -> bool:
    if not isinstance(path, Path):
        return path.suffix == ".zarr"
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def detect_format(path: Location) -> str:
    """The format, once the content has been checked against the name. Other text is "CSV"."""
    if is_zarr(path):
        return "Zarr"
    start = _first_bytes(path)
    named = format_by_name(path)
    if not start and not file_state(path).size:
        raise DataError(f"{path} is empty (0 bytes).")
    found = _format_of(start, path)
    if found == "NetCDF3" or (found and named in (found, None, "text")):
        return found
    if start.startswith(b"PK") and path.suffix.lower() == ".npz":
        return "NumPy"
    for signature, cause in _UNREAD.items():
        if start.startswith(signature) and path.suffix.lower() != ".zip":
            raise DataError(f"{path} is {cause}.")
    if not found and named in (None, *_TEXT_FORMATS):
        return "JSONL" if named == "JSONL" else "CSV"
    if path.suffix.lower() in COMPRESSIONS and not found:
        raise DataError(f"{path} is a compressed {named} file, which must be unpacked first.")
    actual = f"is a {found} file" if found else f"does not start like a {named} file"
    raise DataError(f"{path} is named as {named} but {actual}.")


def format_by_name(path: Location) -> str | None:
    name = path.stem if path.suffix.lower() in COMPRESSIONS else path.name
    return _SUFFIXES.get(Path(name).suffix.lower())


def format_by_content(path: Location) -> str | None:
    return "Zarr" if is_zarr(path) else _format_of(_first_bytes(path), path)


def _first_bytes(path: Location) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(32)


def _format_of(start: bytes, path: Location) -> str | None:
    # A CSV header may start with these letters, but no text follows them with a control byte.
    letters = start[:4]
    following = start[4:5]
    if letters in (b"PAR1", b"root") and following < b" " and following not in b"\t\r\n":
        return "Parquet" if letters == b"PAR1" else "ROOT"
    found = next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), None)
    has_user_block = not found and isinstance(path, Path) and h5py.is_hdf5(path)
    return "HDF5" if has_user_block else found
