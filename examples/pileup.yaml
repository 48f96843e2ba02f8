# A weight that gives the simulation the pile-up of the collisions, learnt where W + jets dominates.
#
#   law run Report --version pileup --config examples/pileup.yaml --data-dir DIR
#   law run Plot --version pileup --config examples/pileup.yaml --data-dir DIR
#
# Data: CMS Open Data of 2012, in the skims of the GitHub repository arsahasransu/root-short-exercise.
# Neither CMS nor CERN endorses this work.
data:
  group: Events
  processes:
    - {name: dy, files: DYJetsToLLSkim.root, label: '$Z \to \ell\ell, \tau\tau$'}
    - {name: w, files: 'W?JetsToLNuSkim.root', label: W + jets}
    - {name: ttbar, files: TTbarSkim.root, label: '$t\bar{t}$'}
    - {name: data, files: 'Run2012*.root', role: data}
  weight: weight
  selection: iso_1 < 0.1 and q_1 * q_2 < 0
  training_selection: mt_1 > 30
  reweight:
    from: [dy, w]
    to: [data, -ttbar]
    apply: true   # to the histograms of dy and w
  features: [npv]
  spectators: [pt_met, pt_1]

analysis:
  blind: false
  regions:
    trained: {selection: mt_1 > 30}
    elsewhere: {selection: mt_1 <= 30}

plots:
  experiment: CMS
  status: Open Data
  energy: 8
  lumi: 11.5
  variables:
    npv: {label: Primary vertices}
