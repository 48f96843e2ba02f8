"""Join TweetEval's files of texts and labels into the CSV files that tweets.yaml reads."""

import argparse
from pathlib import Path

import pandas as pd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path, help="the folder with emotion/, irony/ and the others")
parser.add_argument("target", type=Path, help="the folder to write CSV files into")
options = parser.parse_args()

options.target.mkdir(parents=True, exist_ok=True)
for texts in sorted(options.source.glob("*/*_text.txt")):
    split = texts.name.removesuffix("_text.txt")
    columns = {"text": texts, "label": texts.with_name(f"{split}_labels.txt")}
    table = {
        name: path.read_text("utf-8").rstrip("\n").split("\n") for name, path in columns.items()
    }
    pd.DataFrame(table).to_csv(options.target / f"{texts.parent.name}_{split}.csv", index=False)
