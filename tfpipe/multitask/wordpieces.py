"""The default tokenizer: the words of the data, and pieces for words that are new."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from tfpipe.base.json_types import Json
from tfpipe.recipes.tokenizing import Tokenizer

_WORD = re.compile(r"\w+|[^\w\s]")
_MOST_WORDS = 40_000
_MOST_ENDINGS = 5000
_LONGEST_WORD = 100


def train_tokenizer(texts: Iterable[str], answers: Iterable[str]) -> Tokenizer:
    """Make a WordPiece tokenizer for these texts, which has each word of the answers as a token.

    The words are counted here, because the library's trainers break ties differently from run to
    run.
    """
    definition = _definition(_tokens(texts, answers))
    return Tokenizer(json.dumps(definition, ensure_ascii=False))


def _tokens(texts: Iterable[str], answers: Iterable[str]) -> list[str]:
    """Choose the tokens: common words, single letters and common endings. Some may repeat."""
    words = Counter(word for text in texts for word in _WORD.findall(text.lower()))
    letters = sorted({*"".join(words), *map(chr, range(33, 127))})
    endings = Counter(word[-size:] for word in words for size in range(2, min(len(word), 8)))
    return [
        *("[PAD]", "[UNK]"),
        *(word for answer in answers for word in _WORD.findall(answer.lower())),
        *(word for word, _ in words.most_common(_MOST_WORDS) if len(word) <= _LONGEST_WORD),
        *letters,
        *(f"##{letter}" for letter in letters),
        *(f"##{ending}" for ending, count in endings.most_common(_MOST_ENDINGS) if count > 2),
    ]


def _definition(tokens: list[str]) -> Json:
    """Describe a tokenizer of these tokens in the format of the `tokenizers` library."""
    split_at_signs = {
        "type": "Split",
        "pattern": {"Regex": r"[^\w\s]"},
        "behavior": "Isolated",
        "invert": False,
    }
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, split_at_signs],
        },
        "post_processor": None,
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": _LONGEST_WORD,
            "vocab": {token: number for number, token in enumerate(dict.fromkeys(tokens))},
        },
    }
