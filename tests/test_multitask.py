import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from batches import joined

from tfpipe import ConfigError, DataError, open_source
from tfpipe.multitask import MultiTaskDataset, select_answer


def mixture(sizes, batch_size=16, **options):
    return MultiTaskDataset(
        [f"t{index}" for index in range(len(sizes))],
        [{"row": np.arange(size)} for size in sizes],
        batch_size,
        **options,
    )


def items(count, choices, multi_token, length=6):
    rng, each = np.random.default_rng(choices), (choices,) * multi_token
    shapes = {
        "text": (*each, length),
        "target": (choices, length)[: 1 + multi_token],
        "logit_mask": (*each, length),
        "position": (*each, 2, length),
        "mask": each,
    }
    return {field: rng.integers(99, size=(count, *shape)) for field, shape in shapes.items()} | {
        "label": rng.integers(choices, size=count)
    }


def one_by_one(table):
    return [
        {field: values[row] for field, values in table.items()}
        for row in range(len(table["label"]))
    ]


def answer_of(item):
    names = {
        "text": "text",
        "target": "target",
        "logit_mask": "loss_mask",
        "position": "position_id",
        "mask": "attention_mask",
    }
    if item["text"].ndim == 2:
        return {new: item[old][item["label"]].tolist() for old, new in names.items()}
    return {new: item[old].tolist() for old, new in names.items()} | {
        "target": [item["target"][item["label"]]] * len(item["text"])
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.00636, 0.07672, 0.91693]),
        ({"temperature": 0}, [1 / 3] * 3),
        ({"temperature": 5, "max_limit": 9000}, [0, 0.5, 0.5]),
        ({"weights": {"t2": 1, "t0": 2, "t1": 1}}, [0.5, 0.25, 0.25]),
        ({"unimax": (60_000, 2)}, [800 / 60_000, 18_000 / 60_000, 41_200 / 60_000]),
        ({"reweight": False}, np.array([400, 9000, 390_000]) / 399_400),
    ],
)
def test_weights(options, expected):
    dataset = mixture([400, 9000, 390_000], **options)
    assert dataset.weights == pytest.approx(expected, abs=5e-6)
    assert [row["share"] for row in dataset.summary().rows] == pytest.approx(expected, abs=5e-6)


def test_shares_hold_below_one_row_per_batch_and_rows_come_without_replacement():
    dataset = mixture([7, 3000], temperature=1, max_limit=693)
    found = joined(dataset, 350)
    small = found["row"][found["task"] == 0].reshape(8, 7)
    assert (np.sort(small) == np.arange(7)).all()
    assert len(np.unique(small, axis=0)) > 6
    assert sorted(found["row"][found["task"] == 1][:3000]) == list(range(3000))
    for index in (0, 50, 5599):
        assert dataset.row(index) == {name: values[index] for name, values in found.items()}
    late = joined(mixture([7, 3000], temperature=1, max_limit=693, start_step=349, shard=(1, 2)), 1)
    assert late["row"].tolist() == found["row"][-8:].tolist()


def test_without_reweighting_and_in_validation_every_row_comes_once():
    everything = [(task, row) for task, size in enumerate([5, 30, 13]) for row in range(size)]
    train, valid = (
        joined(mixture([5, 30, 13], reweight=False, start_step=3 * 10**9), 3),
        joined(mixture([5, 30, 13], kind="valid")),
    )
    assert sorted(zip(train["task"], train["row"], strict=True)) == everything
    assert list(zip(valid["task"], valid["row"], strict=True)) == everything


def test_cloze_tasks_of_both_kinds_and_any_holder_mix_in_one_batch(tmp_path):
    tables = [items(5, 2, False), items(4, 3, True), items(3, 6, True)]
    pq.write_table(
        pa.table({field: values.tolist() for field, values in tables[2].items()}),
        tmp_path / "x.parquet",
    )
    dataset = MultiTaskDataset(
        list("abc"),
        [one_by_one(tables[0]), tables[1], open_source(tmp_path / "x.parquet")],
        12,
        kind="valid",
    )
    found = joined(dataset)
    assert found.pop("task").tolist() == [0] * 5 + [1] * 4 + [2] * 3
    assert [
        {name: values[row].tolist() for name, values in found.items()} for row in range(12)
    ] == [answer_of(item) for table in tables for item in one_by_one(table)]
    assert select_answer(tables[0] | {"uid": "kept"})["uid"] == "kept"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (items(3, 2, True) | {"label": np.array([0, 1, 2])}, "'b': label 2 is out of range"),
        (items(3, 2, False) | {"label": np.array([0, 1, -1])}, "'b': label -1"),
        ([], "'b': it is empty"),
        (items(3, 2, True, length=7), r"int64\[7\] in task 'b'"),
        (items(3, 2, True) | {"mask": np.ones(3, int)}, "'b': The shapes"),
        ([{"x": 1}, {"y": 1}], "'b': item 1"),
    ],
)
def test_errors_name_the_task(second, message):
    with pytest.raises(DataError, match=message):
        MultiTaskDataset(["a", "b"], [items(3, 2, False), second], 2)


def test_only_one_rule_applies():
    with pytest.raises(ConfigError, match="one of"):
        mixture([1, 2], weights=[1, 1], unimax=(2, 1))
