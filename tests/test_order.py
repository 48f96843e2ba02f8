import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfpipe.order.hashing import derive_key, random_bits
from tfpipe.order.mixing import ExactShares, FixedShares
from tfpipe.order.permutation import shuffled_rows
from tfpipe.order.schedule import Schedule, Span
from tfpipe.order.windows import BlockWindows

keys = st.integers(0, 2**64 - 1)


def test_random_bits_are_splitmix64():
    # The first outputs of the published reference implementation for the seed 1234567.
    assert random_bits(1234567, [0, 1]).tolist() == [6457827717110365317, 3203168211198807973]


@given(st.integers(1, 70_000), keys, st.integers(0, 10**9))
def test_every_pass_holds_every_row_once(count, key, first_pass):
    rows = shuffled_rows(first_pass * count + np.arange(2 * count), count, key).reshape(2, count)
    assert (np.sort(rows) == np.arange(count)).all()
    assert count < 20 or (rows[0] != rows[1]).any()


@given(st.integers(1, 2**48), keys, st.integers(0, 2**50), st.integers(1, 500))
def test_a_row_depends_on_its_position_alone(count, key, start, length):
    positions = start + np.arange(length)
    together = shuffled_rows(positions, count, key)
    assert together[::50].tolist() == [
        shuffled_rows(np.array([p]), count, key)[0] for p in positions[::50]
    ]
    assert 0 <= together.min() <= together.max() < count


def test_all_orders_of_four_rows_are_equally_likely():
    seen = Counter(map(tuple, shuffled_rows(np.arange(96_000), 4, 5).reshape(-1, 4).tolist()))
    assert set(seen) == set(itertools.permutations(range(4)))
    assert sum((n - 1000) ** 2 / 1000 for n in seen.values()) < 50  # chi-square, 23 degrees


def test_batches_of_a_sorted_file_scatter_like_random_draws():
    labels = shuffled_rows(np.arange(2**20), 10**6 + 3, 1) < 500_000
    assert labels.reshape(-1, 1024).sum(axis=1).std() == pytest.approx(16, rel=0.1)


def plain_feistel(position, count, key):
    """The shuffle in Python's integers."""
    bits = max(2, (count - 1).bit_length())
    low_bits, rounds = bits // 2, 2 * max(2, -(-24 // bits))
    keys = random_bits(random_bits(key, position // count), np.arange(rounds)).tolist()

    def hashed(half, key, bits):
        state = (half + key) * 0x21F0AAAD % 2**32
        return (state ^ state >> 15) * 0x735A2D97 % 2**32 >> (32 - bits)

    high, low = divmod(position % count, 2**low_bits)
    while True:
        for high_key, low_key in zip(keys[::2], keys[1::2], strict=True):
            high = (high + hashed(low, high_key, 31)) % -(-count // 2**low_bits)
            low ^= hashed(high, low_key, low_bits)
        if high << low_bits | low < count:
            return high << low_bits | low


@pytest.mark.parametrize("bits", [1, 4, 17, 31, 33, 48])
@given(st.data(), keys, st.lists(st.integers(0, 2**62), min_size=1, max_size=20))
def test_the_compiled_shuffle_is_the_feistel_network(bits, data, key, positions):
    count = data.draw(st.integers(2 ** (bits - 1), 2**bits))
    expected = [plain_feistel(position, count, key) for position in positions]
    assert shuffled_rows(np.array(positions), count, key).tolist() == expected


def test_the_stream_of_a_seed_never_changes():
    """Recorded values: they prove no property, but make any change of a stream fail."""
    key = derive_key(0, "rows")
    assert shuffled_rows(np.arange(12), 10, key).tolist() == [6, 0, 5, 2, 4, 8, 1, 3, 7, 9, 1, 8]
    assert shuffled_rows(10**12 + np.arange(3), 10**9, key).tolist() == [
        297210069,
        808392709,
        359430332,
    ]
    windows = BlockWindows(np.arange(0, 41, 4), 16, key)
    assert [(w.blocks, w.rows(at).tolist()) for w, at, _ in windows.locate(np.arange(9, 15))] == [
        ((6, 0, 5), [5, 3, 8]),
        ((2, 4), [4, 7, 0]),
    ]
    assert parts_of(ExactShares([0.5, 0.3, 0.2]), Span(range(1), range(10), 10)).tolist() == [
        0,
        1,
        0,
        2,
        0,
        1,
        0,
        2,
        0,
        1,
    ]
    assert parts_of(FixedShares([5, 3, 2]), Span(range(1), range(10), 10, True)).tolist() == [
        0,
        1,
        0,
        2,
        0,
        1,
        0,
        1,
        0,
        2,
    ]


def parts_of(mixer, span):
    parts = np.full(len(span), -1)
    for draw in mixer.split(span):
        parts[draw.places] = draw.member
    return parts


@given(st.lists(st.integers(1, 200), min_size=1, max_size=25))
def test_any_slice_of_a_spread_batch_is_within_two_rows_of_each_share(sizes):
    total = sum(sizes)
    parts = parts_of(FixedShares(sizes), Span(range(1), range(total), total, interleave=True))
    for part, size in enumerate(sizes):
        error = np.cumsum(parts == part) - np.arange(1, total + 1) * size / total
        assert np.ptp(error) < 2
        assert (parts == part).sum() == size


@given(st.lists(st.floats(1e-4, 1), min_size=1, max_size=12), st.integers(0, 10**6))
def test_exact_shares_hold_at_every_position_and_skip_no_row(weights, step):
    span, shares = Span(range(step, step + 30), range(100), 100), np.divide(weights, sum(weights))
    draws = list(ExactShares(weights).split(span))
    assert sorted(np.concatenate([draw.places for draw in draws])) == list(range(3000))
    for part, places, positions in draws:
        assert (np.diff(positions) == 1).all()
        assert np.abs(positions - span.positions()[places] * shares[part]).max() < 2.1


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(0, 10**12))
def test_integer_weights_are_met_exactly_in_each_period(sizes, period):
    span = Span(range(period, period + 1), range(sum(sizes)), sum(sizes))
    assert np.bincount(parts_of(ExactShares(sizes), span)).tolist() == sizes


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.integers(1, 400), st.none() | keys)
def test_windows_are_a_permutation_that_needs_each_block_once(sizes, window_rows, key):
    edges = np.cumsum([0, *sizes])
    rows, blocks = [], []
    for window, offsets, _ in BlockWindows(edges, window_rows, key).locate(
        edges[-1] + np.arange(edges[-1])
    ):
        held = np.concatenate([np.arange(edges[b], edges[b + 1]) for b in window.blocks])
        assert len(held) <= max(window_rows, 2 * max(sizes))
        rows += held[window.rows(offsets)].tolist()
        blocks += window.blocks
    assert (rows if key is None else sorted(rows)) == list(range(edges[-1]))
    assert sorted(blocks) == list(range(len(sizes)))


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 7), st.integers(1, 9))
def test_shards_of_a_pass_make_up_each_batch_in_the_same_steps(rows, batch_size, count, block):
    by_shard = []
    for index in range(count):
        schedule = Schedule.checked(batch_size, rows, 0, (index, count))
        spans = [
            schedule.span(step, block) for step in itertools.chain(*schedule.span_starts(block))
        ]
        by_shard.append(
            [own for span in spans for own in np.array_split(span.positions(), len(span.steps))]
        )
    whole = [np.concatenate(slices).tolist() for slices in zip(*by_shard, strict=True)]
    assert whole == [list(range(rows))[at : at + batch_size] for at in range(0, rows, batch_size)]
