"""The one rule by which a user's name becomes that of a branch, a datacard's process or a file."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

MAX_LENGTH = 80

_SIGNS = {"+": "plus", "-": "minus", "'": "prime", "*": "star"}


def plain_names(names: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Give each name a distinct one of ASCII letters, digits and `_` that starts with no digit.

    A name that is plain already stays. In any other, letters are spelt out and signs become `_`.
    Where two would then be alike, signs are spelt out too, and if that is not enough, a hash of
    the name is added. The result does not depend on the order of the names.

    Example:
        plain_names(["W+", "W-", "t t"]) == {"W+": "Wplus", "W-": "Wminus", "t t": "t_t"}
    """
    plain = {name: _simplified(name) for name in names}
    for spell in (_with_signs_spelt_out, _with_hash):
        counts = Counter(plain.values())
        for name, candidate in plain.items():
            is_shared = counts[candidate] > 1 and candidate != name
            if is_shared or candidate in reserved:
                plain[name] = spell(name)
    return plain


def name_key(plain: dict[str, str]) -> dict[str, str]:
    """Map each plain name that differs back to the user's."""
    return {short: name for name, short in plain.items() if short != name}


def _simplified(name: str) -> str:
    letters = "".join(map(_in_ascii, unicodedata.normalize("NFKD", name)))
    words = re.sub(r"\W+", "_", letters)[:MAX_LENGTH]
    if words[:1].isdigit():
        return f"p{words}"
    return words or "_"


def _in_ascii(character: str) -> str:
    """Spell a character in ASCII.

    A Greek letter goes by its name and any other by its code point. An accent is dropped.
    """
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    if not character.isalnum():
        return " "
    words = unicodedata.name(character, "").split()
    if words[:1] != ["GREEK"]:
        return f"u{ord(character):04x}"
    letter = words[-1].lower().replace("lamda", "lambda")
    return letter.capitalize() if character.isupper() else letter


def _with_signs_spelt_out(name: str) -> str:
    return _simplified("".join(_SIGNS.get(character, character) for character in name))


def _with_hash(name: str) -> str:
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{_with_signs_spelt_out(name)}_{digest[:6]}"
