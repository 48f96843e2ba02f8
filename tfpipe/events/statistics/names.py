"""What processes and parameters are called in the files for Combine and pyhf."""

import re
from collections.abc import Callable, Collection, Sequence

from tfpipe.base.names import plain_names
from tfpipe.events.settings.data import DataSettings

# The last is a folder of the results.
_RESERVED_PROCESSES = ("data_obs", "data", "total", "total_signal", "total_background", "plots")
# What Combine calls the parts of its own model.
_OF_COMBINE = re.compile(
    r"r|MH|ONE|ZERO|CMS_(th1x|channel|fakeObs|fakeWeight).*|data_obs|model_[sb].*|ModelConfig.*"
    r"|(n_exp|n_exp_final|pdf|prop)_bin.*|shape(Sig|Bkg).*|systeff_.*|mask_.*|nuisancePdf.*"
    r"|.*_(In|Pdf)"
)
# HistFactory has a luminosity of its own, and `pyhf json2xml` drops a systematic of that name.
_OF_HISTFACTORY = re.compile(r"[Ll]umi")


def card_names(data: DataSettings, signals: Sequence[str]) -> dict[str, str]:
    """What each predicted process and signal is called in a datacard, and as a folder."""
    predicted = [process.name for process in data.with_role("train", "evaluate", "data_driven")]
    return plain_names([*predicted, *signals], reserved=_RESERVED_PROCESSES)


def combine_parameters(names: Collection[str]) -> dict[str, str]:
    return _avoiding(_OF_COMBINE.fullmatch, names)


def pyhf_parameters(names: Collection[str]) -> dict[str, str]:
    return _avoiding(_OF_HISTFACTORY.fullmatch, names)


def _avoiding(is_owned: Callable[[str], object], names: Collection[str]) -> dict[str, str]:
    """Map each name to itself, but one that the program owns, such as `r`, to `my_r_`."""
    found = {name: name for name in names}
    for name in filter(is_owned, names):
        while found[name] in names:
            found[name] = f"my_{found[name]}_"
    return found
