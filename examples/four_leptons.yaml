# The Higgs boson in H -> ZZ -> 2e2mu at 8 TeV: from the files to an expected significance.
#
#   law run Report --version higgs --config examples/four_leptons.yaml --data-dir DIR
#
# Data: CMS Open Data of 2012, CERN Open Data record 12360, in the skims of the GitHub repository
# matteomalucchi/HiggsToFourLeptons-8tev. Neither CMS nor CERN endorses this work. ZZ is the only
# background here, and the sizes of the systematics are for illustration.
data:
  processes:
    - {name: higgs, files: SMHiggs*.root, label: '$H \to 2e2\mu$', color: '#bd1f01'}
    - {name: zz, files: ZZ*.root, label: '$ZZ \to 2e2\mu$', color: '#92dadd'}
    # An event with both an electron and a muon trigger is in both streams.
    - {name: data, files: Run2012*.root, role: data, drop_repeats: true}
  features: [Higgs_mass, Higgs_pt, Z1_mass, Z2_mass, Z1_pt, Z2_pt, theta_star, theta1, theta2, Phi, Phi1]
  weight: Weight   # already the expected yield

analysis:
  signal: higgs
  systematics:
    lumi: 1.026
    zz_cross_section: {norm: 1.1, processes: zz}
    momentum_scale:
      up: {Higgs_mass: Higgs_mass * 1.002, Z1_mass: Z1_mass * 1.002, Z2_mass: Z2_mass * 1.002}
      down: {Higgs_mass: Higgs_mass * 0.998, Z1_mass: Z1_mass * 0.998, Z2_mass: Z2_mass * 0.998}
