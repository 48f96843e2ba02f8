# The fit of cabinetry's tutorial, which needs no training. cabinetry 0.6 finds mu = 1.594 ± 0.976.
# It leaves out the statistical error of the signal, with which the result here is 1.62 ± 0.98.
#
#   law run Fit --version tutorial --config examples/cabinetry_tutorial.yaml --data-dir DIR
#
# Data: the synthetic ntuples of the GitHub repository cabinetry/cabinetry-tutorials (BSD-3).
data:
  processes:
    - {name: signal, files: prediction.root, group: signal, label: Signal}
    - {name: background, files: prediction.root, group: background, label: Background}
    - {name: data, files: data.root, group: pseudodata, role: data}
  weight: weight
  selection: lep_charge > 0 and 200 <= jet_pt < 600

analysis:
  signal: signal
  blind: false
  regions:
    sr: {variable: jet_pt, bins: [200, 300, 400, 500, 600], label: Signal region}
  systematics:
    luminosity: [0.95, 1.05]
    modelling:
      files: {up: {files: prediction.root, group: background_varied}}
      processes: background
      mirror: separately
    weights: {up: weight_up, down: 0.7 * weight, processes: background}

plots:
  variables:
    jet_pt: {label: 'Jet $p_T$', unit: GeV}
