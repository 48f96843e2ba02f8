# A search over the settings of the regression in showers.yaml.
#
#   law run Tune --version search --config examples/showers_tuned.yaml --data-dir DIR
#   law run Report --version best --config store/search/Tune/best.yaml
extends: showers.yaml

tune:
  trials: 20
  space:
    training.learning_rate: {log: [1e-3, 1e-1]}
    training.weight_decay: {log: [0.01, 3]}
    model.dropout: [0, 0.1, 0.2, 0.4]
    model.layers: [[32, 32], [96, 96], [96, 96, 96]]
