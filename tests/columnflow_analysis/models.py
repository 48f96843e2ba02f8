"""The model of the synthetic analysis."""

# ruff: noqa: RUF012

from tfpipe.columnflow import MLModel


class dnn(MLModel):
    processes = {"signal": {}, "light": {"class": "rest"}, "heavy": {"class": "rest", "share": 2}}
    inputs = ["MET.pt", "Jet.{pt,eta}[:, 1]", "channel"]
    columns = ["Jet.pt", "GenMET.pt"]
    folds = 3
    settings = {
        "data": {
            "features": ["sum(Jet.pt)"],
            "categorical": "channel",
            "selection": "MET.pt > 5",
            "training_selection": "GenMET.pt > 0",
            "negative_weights": "keep",
        },
        "training": {"epochs": 2},
    }
