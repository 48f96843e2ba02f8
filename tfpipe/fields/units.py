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
_TOKEN = re.compile(r"([/()])|(\d[\d.]*(?:e?[-+]\d+|e\d+)?|(?:[^\W\d]|[%°])+)([-+]?\d+)?")
_SUPERSCRIPTS = str.maketrans("⁻¹²³\u2212", "-123-")


def are_same_units(one: str, other: str) -> bool:
    """Units that would need a conversion, such as `Pa` and `hPa`, are not the same."""
    texts = [re.sub(r"\*\*|\^", "", each.lower().translate(_SUPERSCRIPTS)) for each in (one, other)]
    is_spelt_alike = texts[0].replace(" ", "") == texts[1].replace(" ", "")
    powers = list(map(_powers, texts))
    remaining = [{symbol: power for symbol, power in each.items() if power} for each in powers]
    # A ratio is the same as a plain number, but `kg/kg` is not the same as `mol/mol`.
    cancelled = [{symbol for symbol, power in each.items() if not power} for each in powers]
    are_other_ratios = all(cancelled) and cancelled[0] != cancelled[1]
    return is_spelt_alike or (remaining[0] == remaining[1] and not are_other_ratios)


def _powers(text: str) -> dict[str, int]:
    """The power of each symbol. A slash applies to the next symbol or bracket."""
    powers: Counter[str] = Counter()
    signs_of_brackets = [1]
    sign = 1
    for mark, symbol, exponent in _TOKEN.findall(text.replace(" per ", "/")):
        if mark == "(":
            signs_of_brackets.append(sign * signs_of_brackets[-1])
        elif mark == ")" and len(signs_of_brackets) > 1:
            signs_of_brackets.pop()
        elif symbol:
            powers[_SYMBOLS.get(symbol, symbol)] += (
                sign * signs_of_brackets[-1] * int(exponent or 1)
            )
        sign = -1 if mark == "/" else 1
    return {symbol: power for symbol, power in powers.items() if symbol != "1"}
