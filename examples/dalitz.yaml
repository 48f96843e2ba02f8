# A signal whose efficiency must not vary over the Dalitz plot of its decay.
#
#   law run Report --version dalitz --config examples/dalitz.yaml --data-dir DIR
#
# Data: 100,000 synthetic events from the GitHub repository arogozhnikov/hep_ml (Apache-2.0 licence).
data:
  group: tree
  processes:
    - {name: signal, files: dalitzdata.root, selection: labels == 1}
    - {name: background, files: dalitzdata.root, selection: labels == 0}
  features: [Y1, Y2, Y3]

training:
  decorrelate: {variables: [M2AB, M2AC], class: signal}
