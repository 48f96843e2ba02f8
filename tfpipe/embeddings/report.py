"""The report on vectors: held-out scores, and some neighbours."""

from pathlib import Path

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.reporting.page import Page


def describe(page: Page, metrics: Json, folder: Path) -> None:
    """Add the held-out scores that the metrics have, and the neighbours, to the page."""
    links = metrics.get("held_out", {})
    if "mrr" in links:
        _describe_triples(page, links)
    if pairs := metrics.get("pairs"):
        _describe_pairs(page, pairs)
    _describe_neighbours(page, metrics)


def _describe_triples(page: Page, links: Json) -> None:
    page.section(
        "Held-out triples",
        f"The true head and tail of {links['ranked_triples']:,} triples, each ranked among all "
        "entities that make no other known triple. The baseline counts how often an entity has "
        "that end of the relation.",
    )
    baseline = links["relation_frequency"]
    page.compare("Filtered MRR", links["mrr"], {"relation frequency": baseline["mrr"]})
    if not links.get("further_known_triples"):
        page.finding(
            "Only training and held-out triples are filtered. A published MRR also filters the "
            "validation triples: name them in data.known_triples."
        )
    if links["also_in_training"]:
        page.warning(f"{links['also_in_training']:,} held-out triples are also in training.")
    rows = []
    for name, figures in (("model", links), ("relation frequency", baseline)):
        rows.append({"method": name} | {key: figures[key] for key in baseline})
    page.table(Summary("Filtered ranks", rows))


def _describe_pairs(page: Page, pairs: Json) -> None:
    page.section(
        "Held-out pairs",
        f"The AUC of {pairs['pairs']:,} pairs of neighbours against the same tokens paired at "
        "random. The baseline is how much more often than by chance a pair is in training.",
    )
    page.compare("AUC", pairs["auc"], {"co-occurrence counts": pairs["cooccurrence_auc"]})


def _describe_neighbours(page: Page, metrics: Json) -> None:
    page.section("Neighbours", "The nearest by cosine, for tokens from frequent to rare.")
    if metrics["without_targets"]:
        page.warning(
            "This version kept no target vectors, so it scores worse than a new one would."
        )
    rows = [
        {"token": token, "nearest": ", ".join(nearest)}
        for token, nearest in metrics["neighbours"].items()
    ]
    page.table(Summary("Examples", rows))
