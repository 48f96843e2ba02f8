"""Scores of vectors on held-out triples or pairs, beside counting."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.embeddings.builders import SkipGramTable
from tfpipe.embeddings.vectors import Vectors, in_blocks
from tfpipe.order.hashing import derive_key, random_below
from tfpipe.reporting.metrics import auc

_MOST_PAIRS = 100_000


def link_aucs(vectors: Vectors, held_out: Array) -> Json:
    """How well each tail fits two places after its head, against other pairs."""
    has_known_ends = (held_out[:, [0, 2]] >= 0).all(axis=1)
    heads, _, tails = held_out[has_known_ends].T
    if not len(heads):
        return {}
    entities = np.union1d(heads, tails)
    draws = np.arange(10 * len(heads))

    def drawn(pool: Array, name: str) -> Array:
        return pool[random_below(derive_key(name), draws, len(pool))]

    def against(other_heads: Array, other_tails: Array) -> float | None:
        scores = vectors.fit(np.append(heads, other_heads), np.append(tails, other_tails), 2)
        return _auc_of_first(len(heads), scores)

    return {
        "triples": len(heads),
        "with_unknown_entity": len(held_out) - len(heads),
        "auc_against_random_pairs": against(drawn(entities, "head"), drawn(entities, "tail")),
        # Popular entities alone cannot win this one.
        "auc_against_shuffled_tails": against(drawn(heads, "head"), drawn(tails, "tail")),
    }


def filtered_ranks(
    vectors: Vectors, counts: Array, training: Array, held_out: Array, further: Array
) -> Json:
    """Rank the true tail, and the true head, among all entities that make no other known triple.

    The `further` triples are known too, but are neither scored nor counted by the baseline. That
    ranks an entity by how often it has that end of that relation in training.
    """
    training = _with_known_names(training)
    held_out = _with_known_names(held_out)
    further = _with_known_names(further)
    if not len(held_out):
        return {}
    known = np.concatenate([training, further, held_out])
    entities = np.unique(known[:, [0, 2]])
    # Negative sampling learns a token's fit relative to how often it is drawn.
    prior = 0.75 * np.log(counts[entities])
    targets = vectors.targets[entities].T
    model_ranks = []
    baseline_ranks = []
    # The column that is given, the one that is asked for, and the direction from one to the other.
    for given, asked, sign in ((0, 2, 1), (2, 0, -1)):
        answers = np.searchsorted(entities, known[:, asked])
        _, queries = np.unique(known[:, given] * len(counts) + known[:, 1], return_inverse=True)
        true = _counted(queries, answers, (len(known), len(entities)))
        usual = _counted(training[:, 1], answers[: len(training)], (len(counts), len(entities)))
        held_out_answers = answers[-len(held_out) :]
        held_out_queries = queries[-len(held_out) :]
        for rows in in_blocks(len(held_out), len(entities)):
            triples = held_out[rows]
            answer = held_out_answers[rows]
            rivals = true[held_out_queries[rows]].toarray() == 0
            query = vectors.towards(triples[:, given], 2 * sign)
            query += vectors.towards(triples[:, 1], sign)
            model_ranks.append(_ranks(query @ targets + prior, answer, rivals))
            often = usual[triples[:, 1]].toarray()
            baseline_ranks.append(_ranks(often, answer, rivals))
    return {
        "ranked_triples": len(held_out),
        "further_known_triples": len(further),
        "also_in_training": _count_seen(held_out, training),
        **_rank_figures(np.concatenate(model_ranks)),
        "relation_frequency": _rank_figures(np.concatenate(baseline_ranks)),
    }


def _with_known_names(triples: Array) -> Array:
    """Keep the triples whose three names all have a vector."""
    return triples[(triples >= 0).all(axis=1)].astype(np.int64)


def _count_seen(held_out: Array, training: Array) -> int:
    """Count the held-out triples that are also in training."""
    shares_a_head = np.isin(training[:, 0], held_out[:, 0])
    seen = set(map(tuple, training[shares_a_head].tolist()))
    return sum(tuple(triple) in seen for triple in held_out.tolist())


def _counted(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a matrix of how often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _ranks(scores: Array, answers: Array, rivals: Array) -> Array:
    """Return the rank of each row's answer among its rivals. A tie counts half."""
    right = np.take_along_axis(scores, answers[:, None], 1)
    better = ((scores > right) & rivals).sum(axis=1)
    tied = ((scores == right) & rivals).sum(axis=1)
    return 1 + better + tied / 2


def _rank_figures(ranks: Array) -> dict[str, float]:
    hits = {f"hits_at_{top}": float((ranks <= top).mean()) for top in (1, 10)}
    return {"mrr": float((1 / ranks).mean()), **hits}


def pair_aucs(vectors: Vectors, pairs: Callable[[str], Iterable[SkipGramTable]]) -> Json:
    """Tell held-out pairs from the same tokens paired at random.

    The baseline is how much more often than by chance a pair occurs in training.
    """
    center, context, distance = map(np.concatenate, zip(*pairs("test"), strict=True))
    if not len(center):
        return {}
    draws = np.arange(min(len(center), _MOST_PAIRS))
    size = len(vectors.names)
    real = random_below(derive_key("pair"), draws, len(center))
    other = random_below(derive_key("other"), draws, len(center))
    # The real pairs come first, and then the same centres with the contexts of other pairs.
    left = center[np.tile(real, 2)]
    right = context[np.append(real, other)]
    together = np.zeros(len(left))
    as_left = np.zeros(size)
    as_right = np.zeros(size)
    for table in pairs("train"):
        together += _counted(table.center, table.context, (size, size))[left, right]
        as_left += np.bincount(table.center, minlength=size)
        as_right += np.bincount(table.context, minlength=size)
    expected = as_left[left] * as_right[right] / as_left.sum()
    return {
        "pairs": len(draws),
        "auc": _auc_of_first(len(draws), vectors.fit(left, right, distance[np.tile(real, 2)])),
        "cooccurrence_auc": _auc_of_first(len(draws), (together + 1) / (expected + 1)),
    }


def _auc_of_first(count: int, scores: Array) -> float | None:
    """Return the AUC of the first `count` scores against the rest."""
    return auc(np.arange(len(scores)) < count, scores, np.ones(len(scores)))
