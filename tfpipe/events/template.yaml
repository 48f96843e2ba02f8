# A classifier of collision events. Train it with: law run TrainModel --version v1
# See what it would read with: tfpipe check tfpipe.yaml
kind: events

# tfpipe generates the files named below. Remove this line to read your own.
synthetic: true

data:
  # Paths, globs or lists of HDF5, Parquet, ROOT or CSV files, relative to --data-dir or this file.
  # Each class gets an equal share of a batch. A process's class defaults to its name.
  processes:
    - {name: zh, files: zh.h5, label: 'Z + invisible H', xsec: 0.03}
    - {name: dy, files: [dy_1.h5, dy_2.h5], label: '$Z \to \ell\ell$', xsec: 4000}
    - {name: ttbar, files: ttbar.h5, label: '$t\bar{t}$', xsec: 88}
    - {name: ww, files: ww.h5, label: WW, xsec: 12}

  selection: lep1_pt > 25 and lep2_pt > 15
  define:
    dphi_ll: abs(delta_phi(lep1_phi, lep2_phi))
    deta_ll: abs(lep1_eta - lep2_eta)
    dphi_lep1_met: abs(delta_phi(lep1_phi, met_phi))

  features: [lep1_pt, lep2_pt, mll, met, ht, jet1_pt, dphi_ll, deta_ll, dphi_lep1_met]
  categorical: [n_jets]
  missing: {jet1_pt: -99999}     # stays out of the normalisation
  spectators: [met_phi]          # copied to the scores, never shown to the model

  weight: weight                 # an expression; optional
  lumi: 1                        # physics weight = weight * xsec * lumi / sum of weights
  negative_weights: ignore       # ignore | abs | handle | keep
  event_id: event                # decides the fold; without it, the file's name and the row do
  nonfinite: error               # error | drop | fill

# Or attention, mlp, or your own as module:function.
model: {type: ensemble}

# The batch size and the steps follow the number of events, unless you set them.
training: {folds: 3, seed: 0}

# For law run Sensitivity and law run Fit: the significance, the limit and the signal strength.
# analysis: {signal: zh, systematics: {lumi: 1.02}}
