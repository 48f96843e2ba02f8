"""Skip-gram and CBOW tables for word2vec and RDF2Vec."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfpipe.embeddings.builders import cbow_table, skipgram_table
    from tfpipe.embeddings.datasets import CBOWDataset, SkipGramDataset, from_parquet
    from tfpipe.embeddings.edges import read_edges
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
    "read_edges",
    "read_triples",
    "skipgram_table",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "builders": ["cbow_table", "skipgram_table"],
        "datasets": ["CBOWDataset", "SkipGramDataset", "from_parquet"],
        "edges": ["read_edges"],
        "graphs": ["random_walks", "read_triples"],
        "models": ["CBOW", "SkipGram"],
    },
)
