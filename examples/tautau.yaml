# H -> tau tau with a muon and a hadronic tau at 8 TeV: regions, QCD from data, and a blind fit.
#
#   law run Plot --version tautau --config examples/tautau.yaml --data-dir DIR
#   law run Fit --version tautau --config examples/tautau.yaml --data-dir DIR
#   law run Report --version tautau --config examples/tautau.yaml --data-dir DIR
#
# Data: CMS Open Data of 2012, in the skims of the GitHub repository arsahasransu/root-short-exercise.
# Neither CMS nor CERN endorses this work. The weights of the signals seem to lack the branching
# ratio, so the significance is not a physical one. The systematics are for illustration.
data:
  group: Events
  processes:
    - {name: ggh, files: GluGluToHToTauTauSkim.root, class: higgs, label: '$H \to \tau\tau$', color: '#bd1f01'}
    - {name: vbf, files: VBF_HToTauTauSkim.root, class: higgs, label: '$H \to \tau\tau$'}
    - {name: dy, files: DYJetsToLLSkim.root, label: '$Z \to \ell\ell, \tau\tau$', color: '#ffa90e'}
    - {name: ttbar, files: TTbarSkim.root, class: others, label: '$t\bar{t}$', color: '#832db6'}
    - {name: w, files: 'W?JetsToLNuSkim.root', class: others, label: W + jets, color: '#3f90da'}
    - {name: data, files: 'Run2012*.root', role: data}
    # Data minus simulation with equal charges, times the ratio of opposite to equal ones.
    - name: qcd
      role: data_driven
      define: {opposite: q_1 * q_2 > 0}
      weight: 1.06
      regions: [sr, zcr, wcr, inclusive]   # in same_sign, it is the gap between data and simulation
      label: QCD
      color: '#92dadd'
  mix: xsec
  weight: weight   # already the expected yield
  define: {opposite: q_1 * q_2 < 0}
  selection: iso_1 < 0.1
  training_selection: opposite and mt_1 < 30
  features: [m_vis, pt_vis, pt_1, pt_2, eta_1, eta_2, pt_met, mt_2, jpt_1, mjj, jdeta]
  categorical: [njets]
  missing: -999

analysis:
  signal: higgs
  blind: opposite and mt_1 < 30 and 75 <= m_vis < 120
  regions:
    sr:
      selection: opposite and mt_1 < 30 and node == "higgs"
      split: min(njets, 2)
      label: Higgs node
    zcr: {selection: opposite and mt_1 < 30 and node == "dy", variable: m_vis, bins: 4, label: Z node}
    wcr: {selection: opposite and mt_1 > 70, variable: mt_1, bins: [70, 90, 200], label: W control region}
    inclusive: {selection: opposite and mt_1 < 30, fit: false, label: 'Opposite signs, $m_T < 30$ GeV'}
    same_sign: {selection: not opposite and mt_1 < 30, fit: false, label: 'Equal signs, $m_T < 30$ GeV'}
  systematics:
    luminosity: 1.026
    dy_cross_section: {norm: 1.04, processes: dy}
    w_norm: {norm: free, processes: w}   # wcr determines it, also in what qcd subtracts
    qcd_transfer: {norm: 1.1, processes: qcd}
    tau_energy:
      up: {pt_2: pt_2 * 1.03, m_vis: m_vis * 1.015}
      down: {pt_2: pt_2 * 0.97, m_vis: m_vis * 0.985}
      processes: [higgs, dy]
      smooth: true

plots:
  experiment: CMS
  status: Open Data
  energy: 8
  lumi: 11.5
  variables:
    m_vis: {bins: 30, range: [20, 170], label: '$m_\mathrm{vis}$', unit: GeV}
    mt_1: {label: '$m_T(\mu, p_T^\mathrm{miss})$', unit: GeV}
    pt_2: {label: '$p_T(\tau_h)$', unit: GeV}
    npv: {label: Primary vertices}
