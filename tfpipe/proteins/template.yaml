# Annotations from protein sequences. Train with: law run TrainModel --version v1
kind: proteins

# tfpipe generates the files named below. Remove this line to read your own.
synthetic: true

data:
  files: proteins.fasta      # FASTA, a UniProt TSV export or HDF5; or splits: {train: ..., test: ...}
  annotations: terms.tsv     # a table of ids and terms, unless the files have their own labels
  min_count: 5               # terms that are rarer in training are left out
  max_len: 128

model: {embedding_size: 16, filters: 64, kernel_size: 7}

training: {batch_size: 64, epochs: 10, learning_rate: 5e-3}
