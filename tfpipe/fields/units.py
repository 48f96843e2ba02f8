"""Telling whether two spellings of a unit, such as `m/s` and `m s-1`, mean the same."""

import re
from collections import Counter

_SYNONYMS = {
    "k": "kelvin degk degree_k degrees_k deg_k",
    "degc": "celsius degree_c degrees_c deg_c degree_celsius degrees_celsius °c",
    "m": "meter meters metre metres",
    "s": "sec second seconds",
    "d": "day days",
    "h": "hr hour hours",
    "hpa": "mb mbar millibar millibars",
    "pa": "pascal pascals",
    "%": "percent",
    "1": "dimensionless fraction",
}
_SYMBOLS = {word: symbol for symbol, words in _SYNONYMS.items() for word in words.split()}
# A slash or a bracket; or a number or a symbol, with an optional exponent.
_TOKEN = re.compile(r"([/()])|(\d[\d.]*(?:e?[-+]\d+|e\d+)?|(?:[^\W\d]|[%°])+)([-+]?\d+)?")
_SUPERSCRIPTS = str.maketrans("⁻¹²³\u2212", "-123-")


def are_same_units(one: str, other: str) -> bool:
    """Tell whether two texts name one unit. `Pa` and `hPa`, which need a conversion, do not."""
    texts = [_plain(one), _plain(other)]
    is_spelt_alike = texts[0].replace(" ", "") == texts[1].replace(" ", "")
    powers = list(map(_powers, texts))
    have_same_powers = _remaining(powers[0]) == _remaining(powers[1])
    # A ratio is the same as a plain number, but `kg/kg` is not the same as `mol/mol`.
    cancelled = list(map(_cancelled, powers))
    are_other_ratios = all(cancelled) and cancelled[0] != cancelled[1]
    return is_spelt_alike or (have_same_powers and not are_other_ratios)


def _plain(units: str) -> str:
    """Return the units in lower case, with each exponent as digits right behind its symbol."""
    return re.sub(r"\*\*|\^", "", units.lower().translate(_SUPERSCRIPTS))


def _remaining(powers: dict[str, int]) -> dict[str, int]:
    return {symbol: power for symbol, power in powers.items() if power}


def _cancelled(powers: dict[str, int]) -> set[str]:
    return {symbol for symbol, power in powers.items() if not power}


def _powers(text: str) -> dict[str, int]:
    """Return the power of each symbol. A slash applies to the next symbol or bracket."""
    powers: Counter[str] = Counter()
    signs_of_brackets = [1]
    sign = 1
    for mark, symbol, exponent in _TOKEN.findall(text.replace(" per ", "/")):
        if mark == "(":
            signs_of_brackets.append(sign * signs_of_brackets[-1])
        elif mark == ")" and len(signs_of_brackets) > 1:
            signs_of_brackets.pop()
        elif symbol:
            power = sign * signs_of_brackets[-1] * int(exponent or 1)
            powers[_SYMBOLS.get(symbol, symbol)] += power
        sign = -1 if mark == "/" else 1
    return {symbol: power for symbol, power in powers.items() if symbol != "1"}
