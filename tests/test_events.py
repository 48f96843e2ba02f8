"""The steps of an event analysis, in one process."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from analyses import preprocessed, write_analysis
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, order_processes
from tfpipe.base.summary import Summary
from tfpipe.cli import main
from tfpipe.events.reading import synthetic
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.results.scoring import stored_events
from tfpipe.reporting import metrics
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import drawable
from tfpipe.workflow.opening import open_configured


def prepared(config):
    version = preprocessed(config)
    return version.recipe, version.prepared()


def analysis_of(config):
    recipe, paths = prepared(config)
    return recipe.analysis(paths)


def built_model(config):
    version = preprocessed(config)
    with version.with_training().training.code.imported():
        return version.recipe.job(version.prepared(), 0).build_model()


def with_table(project, columns, **data):
    """An analysis whose two processes both read this table."""
    pq.write_table(pa.table(columns), project / "x.parquet")
    processes = [{"name": name, "files": "x.parquet"} for name in "ab"]
    return write_analysis(
        project, {"processes": processes, "weight": None, "event_id": None, **data}
    )


def test_selection_definitions_and_objects(project):
    columns = {
        "pt": [[10.0, 50.0, 30.0], [], [70.0], [5.0]],
        "b": [[1, 2, 3], [], [4], [5]],
        "met": [1e3, 2e3, 3e3, 4e3],
        "tag": list("wxyz"),
    }
    objects = {"jets": {"fields": ["pt", "b"], "max": 2, "sort_by": "pt", "pad": -1}}
    config = with_table(
        project,
        columns,
        features=["met"],
        define={"met": "met / 1000"},
        selection="met < 4 and count(pt) != 7",
        objects=objects,
        spectators=["tag"],
        weight="2 * met",
    )
    analysis = analysis_of(config)
    events = next(stored_events(analysis))
    assert [own.name for own in analysis.layout.inputs] == [
        "met",
        "jets[0].pt",
        "jets[1].pt",
        "jets[0].b",
        "jets[1].b",
        "jets[0].mask",
        "jets[1].mask",
    ]
    assert events.features.tolist() == [
        [1, 50, 30, 2, 3, 1, 1],
        [2, -1, -1, -1, -1, 0, 0],
        [3, 70, -1, 4, -1, 1, 0],
    ]
    assert (events.weight.tolist(), events.spectators["tag"].tolist()) == ([2, 4, 6], list("wxy"))
    assert analysis.processes[0].cut_flow == [
        ["all events", 4, 20],
        ["met < 4", 3, 12],
        ["count(pt) != 7", 3, 12],
    ]


@pytest.mark.parametrize(("rule", "expected"), [("drop", [1, 4]), ("fill", [1, -99999, -99999, 4])])
def test_nonfinite_values_are_counted(project, rule, expected):
    analysis = analysis_of(
        with_table(project, {"x": [1, np.inf, None, 4]}, features=["x"], nonfinite=rule)
    )
    assert next(stored_events(analysis)).features.ravel().tolist() == expected
    assert analysis.processes[0].tallies["x.parquet"].nonfinite == {"x": 2}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"features": ["x"]}, "x.parquet: 'x' is nan in row 1"),
        ({"features": ["n"], "weight": "x", "nonfinite": "fill"}, "'weight' is nan in row 1"),
        ({"features": ["lists"]}, "'lists' is a list per event"),
        ({"features": ["text"]}, "'text': numbers are needed"),
        ({"features": ["list"]}, "Process 'a'.*x.parquet has no column 'list'.*'lists'"),
        ({"features": ["n"], "event_id": "x"}, "event_id 'x' is 0.5 in row 0"),
        ({"features": ["n"], "categorical": ["x"]}, "categorical 'x' is 0.5"),
        ({"features": ["n"], "selection": "n > 9"}, "'a' has no events left"),
    ],
)
def test_bad_columns_stop_before_training(project, data, message):
    columns = {"x": [0.5, np.nan], "n": [1, 2], "lists": [[1], []], "text": ["a", "b"]}
    with pytest.raises(DataError, match=message):
        analysis_of(with_table(project, columns, **data))


@pytest.mark.parametrize("rule", ["ignore", "abs", "keep", "handle"])
def test_negative_weights_and_their_scale(project, rule):
    weights = np.tile([2.0, 3.0, -1.0], 100)
    pq.write_table(pa.table({"x": weights}), project / "x.parquet")
    processes = [{"name": name, "files": "x.parquet"} for name in "abc"]
    data = {
        "processes": processes,
        "features": ["x"],
        "weight": "x",
        "event_id": None,
        "negative_weights": rule,
    }
    recipe, paths = prepared(write_analysis(project, data, training={"batch_size": 3}))
    train = recipe.job(paths, 0).training_data(0)
    features, target, found = (
        own.reshape(-1, 3, *own.shape[1:])[:, 0] for own in joined(train, train.counts[0])
    )
    raw = features[:, 0]
    expected = np.where(raw > 0, raw, {"ignore": 0, "abs": 1, "keep": -1, "handle": 0.5}[rule])
    np.testing.assert_allclose(found, expected / expected.mean(), rtol=1e-6)
    one_hot = target[raw > 0][0]
    assert one_hot.sum() == 1
    assert (target[raw < 0] == (1 - one_hot if rule == "handle" else one_hot)).all()


@pytest.mark.parametrize(
    ("mix", "expected"), [("equal", [1 / 6, 1 / 6, 2 / 3]), ("xsec", [1 / 9, 2 / 9, 2 / 3])]
)
def test_shares(project, mix, expected):
    processes = [
        {"name": "a", "class": "one", "xsec": 2, "selection": "x < 2"},
        {"name": "b", "class": "one", "xsec": 2},
        {"name": "c", "share": 2},
    ]
    config = with_table(
        project,
        {"x": [0, 1, 2, 3]},
        features=["x"],
        mix=mix,
        processes=[own | {"files": "x.parquet"} for own in processes],
    )
    assert list(analysis_of(config).shares.values()) == pytest.approx(expected)


def test_a_file_of_a_later_format_is_refused(project):
    recipe, paths = prepared(write_analysis(project))
    with h5py.File(paths.paths[0], "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(DataError, match="format version 3.*Upgrade"):
        recipe.analysis(paths)


def test_reordered_objects_are_a_change_but_labels_are_not(project):
    slots = {"fields": ["y"], "max": 1}

    def version(*names, **data):
        config = write_analysis(project, {"objects": dict.fromkeys(names, slots), **data})
        return open_configured("v1", config)

    trained = version("a", "b").with_training()
    assert version("a", "b", classes={"signal": {"label": "S"}}).changes_since(trained) == []
    assert version("b", "a").changes_since(trained) == ["data.objects: ['a', 'b'] -> ['b', 'a']"]


def test_an_order_process_tree_stands_in_for_the_list(project):
    (project / "my_tree.py").write_text("""
import order
tree = order.Process("all", 1)
tree.add_process("signal", 2, label="S", color=(255, 0, 0), aux={"files": "signal.h5"})
top = tree.add_process("top", 3, label="Top")
top.add_process("tt", 4, xsecs={13: 3.0}, aux={"files": "background.h5"})
top.add_process("st", 5, xsecs={13: 1.0}, aux={"files": ["background.h5"]})
""")
    analysis = analysis_of(write_analysis(project, {"processes": "my_tree:tree", "mix": "xsec"}))
    assert [own[:3] for own in analysis.classes] == [
        ("signal", "S", "#ff0000"),
        ("top", "Top", None),
    ]
    assert list(analysis.shares.values()) == pytest.approx([0.5, 0.375, 0.125])


def test_normalisation_sees_only_present_values_of_training_events(project):
    rng, ids = np.random.default_rng(0), np.arange(400)
    train = FoldRule(2, 0.2, 0.2).members(ids, 0, "train")
    x = np.where(ids % 5, np.where(train, rng.normal(50, 4, 400), 1e6), -99999)
    columns = {
        "x": x,
        "event": ids,
        "pt": [[value] * (row % 2) for row, value in enumerate(abs(x))],
    }
    (project / "my_model.py").write_text(
        "import keras\ndef first_two(inputs, outputs):\n    return lambda x: x[:, :2]"
    )
    config = with_table(
        project,
        columns,
        features=["x"],
        missing={"x": -99999},
        event_id="event",
        objects={"j": {"fields": "pt", "max": 1}},
    )
    config.write_text(config.read_text().replace("layers:\n  - 8", "function: my_model:first_two"))
    model = built_model(config)
    seen, pt = x[train & (ids % 5 > 0)], abs(x)[train & (ids % 2 == 1)]
    found = model(np.array([[60, 70, 1], [-99999, 0, 0], [np.nan, 5, 0]], np.float32))
    np.testing.assert_allclose(
        found,
        [[(60 - seen.mean()) / seen.std(), (70 - pt.mean()) / pt.std()], [0, 0], [0, 0]],
        rtol=1e-4,
    )


def test_training_reads_windows_beyond_its_budget(project):
    config = write_analysis(
        project, rows=(900_000, 300), training={"batch_size": 20_000, "memory_budget": "4MB"}
    )
    recipe, paths = prepared(config)
    train = recipe.job(paths, 0).training_data(0)
    features, target, _ = joined(train, 40)
    with h5py.File(project / "signal.h5") as file:
        expected = file["x"][()][FoldRule(2, 0.2, 0.2).members(file["event"][()], 0, "train")]
    assert train._stream.sequential
    np.testing.assert_array_equal(
        np.sort(features[target[:, 0] == 1, 0][: len(expected)]),
        np.sort(expected.astype(np.float32)),
    )


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize(
    "ids", [np.arange(50_000) * 10, np.arange(50_000, dtype=np.uint64) + np.uint64(2**63)]
)
def test_folds_split_patterned_ids_evenly_by_the_documented_rule(folds, ids):
    rule = FoldRule(folds, 0.25, 0.2)
    splits = np.array([rule.members(ids, folds - 1, name) for name in ("train", "valid", "test")])
    assert (splits.sum(axis=0) == 1).all()
    assert splits.mean(axis=1) == pytest.approx([0.6, 0.2, 0.2], abs=0.01)
    for row in range(50):
        scope = {"event_id": int(ids.astype(np.int64)[row])}
        exec("\n".join(rule.describe()["steps"]), scope)
        assert splits[2, row] == (
            scope["fold"] == folds - 1 and eval(rule.describe()["held_out"], scope)
        )


@given(
    st.lists(
        st.tuples(st.booleans(), st.integers(0, 4), st.integers(-2, 6)), min_size=1, max_size=25
    )
)
def test_auc_is_the_signed_pair_count(events):
    positives, negatives = ([(s, w) for p, s, w in events if p == side] for side in (True, False))
    totals = [sum(weight for _, weight in side) for side in (positives, negatives)]
    wins = sum(w * v * ((s > t) + (s == t) / 2) for s, w in positives for t, v in negatives)
    expected = pytest.approx(wins / totals[0] / totals[1]) if min(totals) > 0 else None
    assert metrics.auc(*map(np.array, zip(*events, strict=True))) == expected


def test_the_confusion_matrix_takes_signed_weights():
    scores = np.array([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7], [0.6, 0.4]])
    assert metrics.confusion_matrix(
        np.array([0, 0, 0, 1]), scores, np.array([1, 3, -1, -2])
    ).tolist() == [[1, 2], [-2, 0]]


def test_check_prints_its_figures_and_warnings(project, capsys):
    weights = np.array([100.0, -1] + [1] * 48)
    columns = {"x": np.arange(50), "flat": np.ones(50), "w": weights, "event": np.arange(50) // 2}
    assert (
        main(
            [
                "check",
                str(
                    with_table(
                        project, columns, features=["x", "flat"], weight="w", event_id="event"
                    )
                ),
            ]
        )
        == 0
    )
    text = " ".join(capsys.readouterr().out.split())
    assert f"a a 50 147 0.02 {147**2 / (weights**2).sum():.4g} 32" in text
    for warning in ("flat is constant", "1 of 50 events carry 67%", "25 duplicate event ids"):
        assert warning in text


def test_labels_stay_text_or_become_mathematics(tmp_path):
    page = Page("<i>", tmp_path)
    page.section("<b>", "<i>")
    page.table(
        Summary("", [{"label": label} for label in ("<b>t&t", r"$t\bar{t}$", r"$\nonsense$")])
    )
    page.write()
    text = (tmp_path / "report.html").read_text()
    assert ("<b>" in text, "<i>" in text, text.count("image/svg+xml")) == (False, False, 1)
    assert "&lt;b&gt;t&amp;t" in text
    assert drawable(r"$\nonsense$") == r"\$\nonsense\$"


def test_synthetic_decays_keep_their_masses():
    parent = np.tile([[200.0], [30], [-80], [120]], 100)
    for daughter, mass in zip(
        synthetic.decay(np.random.default_rng(0), parent, 80, 5), (80, 5), strict=True
    ):
        np.testing.assert_allclose(np.sqrt(daughter[0] ** 2 - (daughter[1:] ** 2).sum(0)), mass)


def test_a_config_offers_its_processes_as_order_trees_that_read_back(project):
    processes = [
        {"name": "signal", "files": "signal.h5", "label": "S", "color": "red", "share": 2},
        {"name": "tt", "class": "top", "files": "background.h5", "xsec": 3, "selection": "x > 99"},
        {"name": "st", "class": "top", "files": "background.h5", "xsec": 1},
    ]
    config = write_analysis(project, {"processes": processes, "mix": "xsec"})
    signal, top = order_processes(config)
    assert (signal.label, signal.color, signal.x.share) == ("S", (1, 0, 0), 2)
    assert [leaf.get_xsec(13).nominal for leaf in top.processes] == [3, 1]
    shares = analysis_of(config).shares
    config.rename("listed.yaml")
    (project / "offered.py").write_text(
        "import tfpipe\ntrees = tfpipe.order_processes('listed.yaml')"
    )
    config = write_analysis(project, {"processes": "offered:trees", "mix": "xsec"})
    assert analysis_of(config).shares == shares


@pytest.mark.parametrize(
    "ending", ["Dense(2, 'softmax')", "Dense(2), keras.layers.Softmax()", "Dense(2, 'sigmoid')"]
)
def test_a_users_model_that_gives_probabilities_is_refused(project, ending):
    code = f"import keras\ndef build(*_):\n    return keras.Sequential([keras.layers.{ending}])"
    (project / "squashing.py").write_text(code)
    with pytest.raises(ConfigError, match="must give logits"):
        built_model(write_analysis(project, model="squashing:build"))
