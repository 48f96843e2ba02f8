"""Drawn studies against the plain reference, and what must not change their results."""

import copy
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analyses import outputs
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from reference.analysis import Reference, held_out
from reference.histograms import Histograms
from reference.studies import FORMATS, Study, studies
from untrained import histograms_of, new_project, opened, scores_of, trained

import tfpipe

# `make soak` draws many more.
EXAMPLES = int(os.environ.get("TFPIPE_EXAMPLES", 36))
ROWS_COMPARED = 80


def drawing(examples):
    """Without shrinking, which takes minutes. A study is short enough to read as it is."""
    return settings(max_examples=examples, phases=[Phase.generate])


def score_columns(reference):
    """Each column whose values the reference knows, with its class and parameter."""
    if "parameters" not in reference.data:
        return {f"score_{name}": (name, None) for name in reference.classes}
    masses = {p["define"]["mass"] for p in reference.processes.values() if p["class"] == "sig"}
    return {f"score_{c}__mass_{m}": (c, m) for c in reference.classes for m in masses}


def assert_scores(scores, reference, selected):
    for name, events in selected.items():
        expected = held_out(events)
        found = scores[scores.process == name]
        for column in ("event_id", "file", "fold", *{"row"} & set(scores)):
            assert found[column].tolist() == expected[column].tolist(), (name, column)
        np.testing.assert_allclose(found.weight, expected.weight, rtol=1e-9)
        for column, point in score_columns(reference).items():
            np.testing.assert_allclose(found[column], reference.scores(expected, *point), atol=1e-6)


SUMS = ["sum_weights", "sum_squares", "visible_sum_weights", "visible_sum_squares"]


def assert_histograms(table, reference, is_trained):
    binning = json.loads((outputs("Binning") / "binning.json").read_text())
    expected = Histograms(reference, is_trained, binning["hidden_bins"])
    for (process, region), rows in table.groupby(["process", "region"]):
        assert set(rows.variation) == expected.variations(process, region), (process, region)
    assert set(table.process) == {*reference.processes, *reference.estimates}
    assert set(table.variable) >= {"yield", *reference.features}
    # The reference is too slow for all rows.
    for row in table.sample(min(len(table), ROWS_COMPARED), random_state=0).itertuples():
        found = [getattr(row, name) for name in SUMS]
        if found[0] is None:
            assert (
                reference.analysis["blind"] and reference.processes[row.process]["role"] == "data"
            )
            found[:2] = found[2:]
        if row.variation == "nominal":
            wanted = expected.nominal(row).reshape(4, -1)
        else:
            wanted, found = expected.varied(row), found[::2]
        np.testing.assert_allclose(found, wanted, atol=1e-9, err_msg=str(row[1:7]))


def assert_predictions(version, reference):
    """The first process that selects a row scores it. Repeats are scored like any other row."""
    events = pd.concat(map(reference.events, reference.processes))
    for path, expected in events.drop_duplicates(["path", "row"]).groupby("path"):
        expected = expected.sort_values("row")
        found = version.predict(path)
        assert len(found) == len(reference.tables[path])
        found = found[found.selected]
        assert found.index.tolist() == expected.row.tolist(), path
        assert found.fold.tolist() == expected.fold.tolist(), path
        for column, point in score_columns(reference).items():
            np.testing.assert_allclose(found[column], reference.scores(expected, *point), atol=1e-6)


@drawing(EXAMPLES)
@given(studies())
def test_scores_and_histograms_equal_the_reference(study):
    reference = Reference(*study)
    selected = reference.selected()
    with new_project():
        study.write()
        version = trained()
        assert_scores(scores_of(version), reference, selected)
        assert_histograms(histograms_of(version), reference, is_trained=True)


@drawing(EXAMPLES // 3)
@given(studies(uses_scores=False))
def test_histograms_without_a_training_equal_the_reference(study):
    with new_project():
        study.write()
        assert_histograms(histograms_of(opened()), Reference(*study), is_trained=False)


@pytest.mark.slow
@drawing(EXAMPLES // 3)
@given(studies())
def test_a_loaded_version_and_its_predictions_equal_the_reference(study):
    reference = Reference(*study)
    with new_project():
        study.write()
        trained()
        version = tfpipe.load("v1")
        found = version.events()
        expected = pd.concat(reference.selected().values())
        for column in ("process", "event_id", "fold"):
            assert found[column].tolist() == expected[column].tolist()
        for column in ("weight", *reference.features):
            np.testing.assert_allclose(found[column], expected[column], rtol=1e-6)
        assert_predictions(version, reference)


@pytest.mark.slow
@drawing(EXAMPLES // 6)
@given(studies(), st.booleans())
def test_a_variation_that_equals_the_nominal_changes_nothing(study, is_reversed):
    config = copy.deepcopy(study.config)
    background = next(p for p in config["data"]["processes"] if p["name"] == "tt")
    config["data"].pop("training_selection", None)
    order = slice(None, None, -1 if is_reversed else 1)
    copies = [f"copy_{i}{Path(path).suffix}" for i, path in enumerate(background["files"])]
    other = {"files": copies[order]}
    other |= {key: background[key] for key in background.keys() & {"sum_of_weights"}}
    if "friends" in background:
        other["friends"] = [{"files": background["friends"][0]["files"][order]}]
    config["analysis"]["systematics"] = {
        "weight": {"up": "nominal_weight"},
        "shift": {"up": {"y": "y"}, "down": {"u": "1 * u"}},
        "copy": {"files": {"up": other}, "processes": "tt"},
    }
    with new_project():
        Study(config, study.tables).write()
        for path, name in zip(background["files"], copies, strict=True):
            shutil.copy(path, name)
        table = histograms_of(trained())
    table = table[table.sum_weights.notna()]
    for _, rows in table.groupby(["region", "variable", "use", "signal", "process"]):
        sums = np.stack(rows.sum_weights)
        assert len(sums) >= 5 or rows.process.iloc[0] in ("mu", "el")
        np.testing.assert_allclose(sums, [sums[0]] * len(sums), atol=1e-9)


def stored_otherwise(study, suffix):
    """Each file cut in two, under other names and in another format."""
    config = json.loads(json.dumps(study.config))  # in which no two processes share a list
    tables = {}
    for process in config["data"]["processes"]:
        for holder in (process, *process.get("friends", [])) if "files" in process else ():
            names = []
            for path in holder["files"]:
                for piece, rows in enumerate((slice(0, 20), slice(20, None))):
                    names.append(f"new/{path.replace('/', '-')}-{piece}.{suffix}")
                    tables[names[-1]] = study.tables[path][rows]
            holder["files"] = names
    return Study(config, study.tables | tables)


@pytest.mark.slow
@drawing(EXAMPLES // 6)
@given(studies(needs_ids=True), st.sampled_from(FORMATS))
def test_with_ids_splitting_renaming_and_converting_the_files_changes_nothing(study, suffix):
    results = []
    for each in (study, stored_otherwise(study, suffix)):
        with new_project():
            each.write()
            scores = scores_of(version := trained()).drop(columns="file")
            table = histograms_of(version)
            results.append((scores, np.concatenate(table.visible_sum_weights.tolist())))
    pd.testing.assert_frame_equal(results[0][0], results[1][0], check_dtype=False, rtol=1e-9)
    assert results[0][1] == pytest.approx(results[1][1], abs=1e-9)
