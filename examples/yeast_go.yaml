# Gene Ontology terms of yeast proteins from their sequences.
#
#   law run TrainModel --version yeast --config examples/yeast_go.yaml --data-dir DIR
#
# Data: two exports of The UniProt Consortium, from the GitHub repositories SysBioChalmers/GECKO
# (sequences) and ludovicleaute/datamining (terms).
kind: proteins

data:
  files: uniprot.tsv
  annotations: Scerivisae.tab
  min_count: 30
  max_len: 512

model: {embedding_size: 12, filters: 48, kernel_size: 7, dropout: 0.2}
training: {batch_size: 64, epochs: 15, learning_rate: 3e-3, early_stopping_patience: 4}
