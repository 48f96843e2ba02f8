"""The results of `Sensitivity` and `Fit` as tables and sentences."""

from collections import defaultdict
from collections.abc import Sequence

from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.statistics.workspace import MC_STAT, STRENGTH

_WHEN = ("before", "after")


def _rounded(value: float, digits: int) -> float:
    """Round without leaving a negative zero, which would be shown with its sign."""
    return round(value, digits) + 0.0


def all_warnings(results: Json) -> list[str]:
    """The warnings of all signals, each once.

    One that does not hold for every signal names those that it is about.
    """
    signals = defaultdict[str, list[str]](list)
    for name, result in results.items():
        for line in dict.fromkeys(result["warnings"]):
            signals[line].append(name)
    return [
        line if len(names) == len(results) else f"For {listing(names, 5)}: {line}"
        for line, names in signals.items()
    ]


def number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3g}"


def _range(ends: Sequence[float | None]) -> str:
    return " to ".join(map(number, ends))


def _limit(result: Json, limit: float | None, name: str) -> float | str | None:
    """A limit for a table. One from toys has the error that their number gives it."""
    errors = result.get("limit_errors")
    return with_error(limit, errors[name]) if errors else limit


def sensitivity_table(results: Json) -> Summary:
    """A row for each signal, with its expected figures and any observed ones."""
    is_observed = any("observed_limit" in result for result in results.values())
    prefix = "expected " if is_observed else ""
    rows = []
    for name, result in results.items():
        limit = result["limit"]
        row = {
            "signal": name,
            "yield": sum(sum(result["yields"][process]) for process in result["signals"]),
            "bins": len(result["yields"][result["signals"][0]]),
            f"{prefix}significance": result["significance"],
            "without uncertainties": result["significance_stat_only"],
            f"{prefix}95% CL limit": _limit(result, limit["expected"], "expected"),
            "68% band": _range([limit["minus_1_sigma"], limit["plus_1_sigma"]]),
        }
        if is_observed:
            strength = number(result["signal_strength"])
            row |= {
                "after the fit": result.get("limit_after_fit", limit)["expected"],
                "observed limit": _limit(result, result["observed_limit"], "observed"),
                "observed significance": result["observed_significance"],
                "signal strength": f"{strength} ({_range(result['signal_strength_interval'])})",
            }
        rows.append(row)
    title = "Significance and limit" if is_observed else "Expected sensitivity"
    source = ", from toys" if any("toys" in result for result in results.values()) else ""
    return Summary(f"{title}; limits are on the signal strength{source}", rows)


def region_table(results: Json) -> Summary | None:
    rows = [
        {
            "signal": signal,
            "region": region,
            "significance alone": gain["significance_alone"],
            "without it": gain["significance_without"],
            "with all": gain["significance_without"] + gain["significance_change"],
            "limit alone": gain["limit_alone"],
            "limit without it": gain["limit_without"],
        }
        for signal, result in results.items()
        for region, gain in result["region_gains"].items()
    ]
    return Summary("What each region adds, before any fit", rows) if rows else None


def cost_table(results: Json) -> Summary:
    rows = []
    for signal, result in results.items():
        impacts = result["impacts"].items()
        costliest_first = sorted(impacts, key=lambda item: -(item[1]["limit_change"] or 0))
        for source, impact in costliest_first:
            rows.append(
                {
                    "signal": signal,
                    "uncertainty": source,
                    "change of significance, %": _percent(impact, "significance"),
                    "change of limit, %": _percent(impact, "limit"),
                }
            )
    return Summary("What each uncertainty costs", rows)


def _percent(impact: Json, figure: str) -> float | None:
    """The change that an uncertainty makes to a figure, in percent."""
    change = impact[f"{figure}_change"]
    without = impact[f"{figure}_without"]
    if change is None or not without:
        return None
    return _rounded(100 * change / without, 2)


def strength_texts(result: Json) -> tuple[str, dict[str, list[str]]]:
    """The strength, and each part of its error below and above, all to the same digit."""
    errors = result["interval_errors"]
    value = result["parameters"][STRENGTH]["value"]
    smallest = min(filter(None, errors["total"]), default=abs(value) or 1)
    _, _, exponent = f"{smallest:e}".partition("e")
    digits = max(0, 2 - int(exponent))

    def text(size: float | None) -> str:
        return "inf" if size is None else f"{_rounded(size, digits):.{digits}f}"

    return text(value), {part: list(map(text, sides)) for part, sides in errors.items()}


def strength_table(results: Json) -> Summary:
    rows = []
    for name, result in results.items():
        value, errors = strength_texts(result)
        row: Json = {"signal": name, STRENGTH: value}
        row["68% interval"] = _range(result["interval"])
        row |= {part: f"-{below} +{above}" for part, (below, above) in errors.items()}
        if result["goodness_of_fit"]:
            row["goodness of fit"] = result["goodness_of_fit"]["p_value"]
        rows.append(row)
    is_asimov = any(result["data"] == "asimov" for result in results.values())
    return Summary(f"Signal strength in {'Asimov data' if is_asimov else 'the data'}", rows)


def background_only_table(results: Json) -> Summary | None:
    rows = []
    for name, result in results.items():
        fit = result.get("background_only")
        if fit:
            free = {key: each for key, each in fit["parameters"].items() if key not in fit["pulls"]}
            factors = [f"{key} = {with_error(**each)}" for key, each in free.items()]
            row = {"binned for": name, "regions": listing(fit["regions"], 5)}
            row["goodness of fit"] = fit["goodness_of_fit"]["p_value"]
            rows.append(row | {"free factors": listing(factors)})
    return Summary("The background alone, in the data with nothing hidden", rows) if rows else None


def parameter_table(fit: Json, of_bins: bool = False) -> Summary | None:
    """A table of the strength, free factors and systematics, or `of_bins` of their statistics."""
    impacts = {each["name"]: each["after"] for each in fit.get("ranking", ())}
    rows = []
    for name, parameter in fit["parameters"].items():
        if name.startswith(MC_STAT) == of_bins:
            row = {"parameter": name, "value": with_error(parameter["value"], parameter["error"])}
            row |= fit["pulls"].get(name, {"pull": None, "constraint": None})
            if impacts:
                shifts = (f"{shift:+.2g}" for shift in impacts.get(name, ()))
                row[f"impact on {STRENGTH}"] = ", ".join(shifts)
            if row["pull"]:
                row["pull"] = _rounded(row["pull"], 3)
            rows.append(row)
    title = "Factors for the statistics of the bins" if of_bins else "Parameters"
    return Summary(title, rows) if rows else None


def fitted_yield_table(fit: Json, processes: Sequence[str]) -> Summary:
    rows = []
    for region, found in fit["yields"].items():
        place = region if region in fit["regions"] else f"{region} (not fitted)"
        sums = {name: [found[when]["processes"][name] for when in _WHEN] for name in processes}
        sums["all backgrounds"] = [found[when]["background"] for when in _WHEN]
        for name, estimates in sums.items():
            before, after = (with_error(each["value"], each["error"]) for each in estimates)
            rows.append({"region": place, "process": name, "before": before, "after": after})
        if found["data"] and fit["data"] == "observed":
            count = "hidden" if "visible_after" in found else f"{sum(found['data']):,}"
            rows.append({"region": place, "process": "all data", "before": count, "after": count})
    return Summary("Yields before and after the fit, with all uncertainties", rows)
