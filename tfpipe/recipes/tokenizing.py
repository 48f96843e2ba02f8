"""A tokenizer of the `tokenizers` library, from a file or the hub, as a version keeps it."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Jagged
from tfpipe.base.errors import ConfigError, import_extra
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

FILE = "tokenizer.json"


class Tokenizer:
    """Turns texts into the numbers of their tokens.

    It never pads or cuts, whatever its `definition` says: both would happen without a word.

    Attributes:
        definition: the text of its `tokenizer.json`.
        tokens: the token of each number.
        pad_token_id: the number to pad with. It is added if the vocabulary has none.
    """

    def __init__(self, definition: str) -> None:
        library = import_extra("tokenizers", "text", "A tokenizer")
        self.definition = definition
        parsed = json.loads(definition)
        without_padding = parsed | {"padding": None, "truncation": None}
        plain = library.Tokenizer.from_str(json.dumps(without_padding))
        self._encoder = plain.compile() if hasattr(plain, "compile") else plain  # from version 1
        numbers: dict[str, int] = self._encoder.get_vocab()
        self.tokens = [""] * (max(numbers.values()) + 1)
        for token, number in numbers.items():
            self.tokens[number] = token
        if parsed.get("padding"):
            self.pad_token_id: int = parsed["padding"]["pad_id"]
        else:
            self.pad_token_id = numbers.get("[PAD]", numbers.get("<pad>", len(self.tokens)))
        self.tokens += ["[PAD]"] * (self.pad_token_id + 1 - len(self.tokens))

    def __call__(self, texts: Sequence[str], specials: bool = True) -> Jagged:
        found = self._encoder.encode_batch(list(texts), add_special_tokens=specials)
        rows = [encoding.ids for encoding in found]
        return Jagged.from_lengths(np.fromiter(chain(*rows), np.int32), list(map(len, rows)))

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(self.definition, "utf-8")

    @classmethod
    def saved_in(cls, folder: Path) -> "Tokenizer":
        return cls((folder / FILE).read_text("utf-8"))


def load_tokenizer(place: Location | str) -> Tokenizer:
    """Load a tokenizer from its file, or by its name on the Hugging Face hub."""
    import_extra("tokenizers", "text", "data.tokenizer")
    hub = import_extra("huggingface_hub", "text", "data.tokenizer")
    try:
        path = Path(hub.hf_hub_download(place, FILE)) if isinstance(place, str) else place
        with open_text(path) as file:
            return Tokenizer(file.read())
    except Exception as error:  # neither library has one class for its errors
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise ConfigError(
            f"data.tokenizer: {place} is no {FILE}, nor a model on the hub with one: {cause}"
        ) from None
