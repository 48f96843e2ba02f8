# Vectors for the entities of a graph. Train them with: law run TrainModel --version v1
kind: embeddings

# tfpipe generates the files named below. Remove this line to read your own.
synthetic: true

data:
  triples: train.tsv         # head, relation and tail per line; or edges: or sentences:
  held_out_triples: test.tsv # optional: ranked among all entities
  walks_per_entity: 40
  depth: 4
  method: skipgram           # skipgram | cbow
  window: 4

model: {size: 32, negatives: 5, order_aware: false}

training: {batch_size: 4096, epochs: 3, learning_rate: 1e-2}
