"""A text file in the forms in which people save it."""

import gzip
from pathlib import Path


def saved_forms(name):
    """Yield the names of copies that must all be read alike."""
    text = Path(name).read_text()
    forms = {
        f"windows_{name}": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        f"unended_{name}": text.rstrip("\n").encode(),
        f"{name}.gz": gzip.compress(f"{text}\n\n".encode()),
    }
    yield name
    for other, content in forms.items():
        Path(other).write_bytes(content)
        yield other
