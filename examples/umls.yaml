# RDF2Vec on the UMLS semantic network.
#
#   law run TrainModel --version umls --config examples/umls.yaml --data-dir DIR
#
# Data: A. McCray, the UMLS semantic network, as split in the pykeen package.
kind: embeddings

data:
  triples: train.txt
  held_out_triples: test.txt
  known_triples: valid.txt
  walks_per_entity: 200
  depth: 3
  window: 2

model: {size: 48, negatives: 5, order_aware: true}
training: {batch_size: 4096, epochs: 5, learning_rate: 1e-2}
