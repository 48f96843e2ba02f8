"""Skip-gram and CBOW tables for word2vec and RDF2Vec."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfpipe.embeddings.builders import cbow_table, skipgram_table
    from tfpipe.embeddings.datasets import CBOWDataset, SkipGramDataset, from_parquet
    from tfpipe.embeddings.graphs import random_walks, read_triples
    from tfpipe.embeddings.models import CBOW, SkipGram

__all__ = [
    "CBOW",
    "CBOWDataset",
    "SkipGram",
    "SkipGramDataset",
    "cbow_table",
    "from_parquet",
    "random_walks",
    "read_triples",
    "skipgram_table",
]

__getattr__, __dir__ = lazy_attributes(
    __name__,
    CBOW="models",
    CBOWDataset="datasets",
    SkipGram="models",
    SkipGramDataset="datasets",
    cbow_table="builders",
    from_parquet="datasets",
    random_walks="graphs",
    read_triples="graphs",
    skipgram_table="builders",
)
