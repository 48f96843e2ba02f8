"""Word2vec beside gensim on a synthetic corpus, and the cost of a step by vocabulary."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.command import law

WORDS = 50_000
TOPICS = 2000
LATENT = 20
SENTENCE = 20
GENSIM = """
from gensim.models import Word2Vec
model = Word2Vec(corpus_file="corpus.txt", vector_size=100, window=5, min_count=5, sample=1e-3,
                 negative=5, sg={}, epochs={}, workers=2)
model.wv.save_word2vec_format("gensim.txt")
"""


def write_corpus(path: Path, words: int) -> np.ndarray:
    """Each sentence has a topic, which favours the words whose planted vectors point its way."""
    rng = np.random.default_rng(0)
    planted = rng.normal(size=(WORDS, LATENT))
    zipf = 1 / (np.arange(WORDS) + 3)
    sentences = []
    for topic in rng.normal(size=(TOPICS, LATENT)):
        cumulated = np.cumsum(zipf * np.exp(0.35 * planted @ topic))
        chances = rng.random((words // SENTENCE // TOPICS, SENTENCE))
        sentences.append(np.searchsorted(cumulated, chances * cumulated[-1]))
    np.savetxt(path, rng.permutation(np.concatenate(sentences)), "w%d")
    return planted


def quality(path: Path, planted: np.ndarray) -> float:
    """The rank correlation of learnt and planted cosines, over pairs of the 10,000 likeliest."""
    rows = (line.split() for line in path.read_text().splitlines()[1:])
    learnt = {int(row[0][1:]): np.array(row[1:], float) for row in rows if int(row[0][1:]) < 10_000}
    pairs = np.random.default_rng(1).integers(len(learnt), size=(2, 100_000))

    def cosines(vectors: np.ndarray) -> np.ndarray:
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return (unit[pairs[0]] * unit[pairs[1]]).sum(axis=1)

    words = sorted(learnt)
    ours = cosines(np.array([learnt[word] for word in words]))
    return float(spearmanr(ours, cosines(planted[words])).statistic)


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - started


def whole_command(words: int, epochs: int, method: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        planted = write_corpus((folder := Path(name)) / "corpus.txt", words)
        data = {"sentences": "corpus.txt", "min_count": 5, "sample": 1e-3, "dynamic_window": True}
        config = {"kind": "embeddings", "data": data | {"method": method}, "model": {"size": 100}}
        (folder / "tfpipe.yaml").write_text(json.dumps(config | {"training": {"epochs": epochs}}))
        contenders = {
            "gensim": (["-c", GENSIM.format(int(method == "skipgram"), epochs)], "gensim.txt"),
            "tfpipe": (
                [*law("TrainModel"), "--version", "v1"],
                "store/v1/TrainModel/fold_0/vectors.txt",
            ),
        }
        for contender, (command, output) in contenders.items():
            cpu, wall = timed(command, folder)
            print(
                f"{contender}: {words * epochs / cpu:,.0f} words per CPU-second, {wall:.0f} s, "
                f"quality {quality(folder / output, planted):.3f}",
                flush=True,
            )


def step_costs() -> None:
    from tfpipe.embeddings import SkipGram, SkipGramDataset

    for optimizer in ("adam", "sgd"):
        for tokens in (10_000, 100_000, 1_000_000):
            center, context = np.random.default_rng(0).integers(tokens, size=(2, 2**19))
            train = SkipGramDataset(center, context, batch_size=4096)
            model = SkipGram(np.ones(tokens))
            model.compile(optimizer)
            model.fit(train, steps_per_epoch=20, verbose=0)
            started = time.perf_counter()
            model.fit(train, steps_per_epoch=200, verbose=0)
            print(f"{optimizer}, {tokens:,} tokens: {(time.perf_counter() - started) * 5:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=10_000_000)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--method", choices=("skipgram", "cbow"), default="skipgram")
    options = parser.parse_args()
    whole_command(options.words, options.epochs, options.method)
    step_costs()
