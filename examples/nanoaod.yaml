# Top pairs with and without a muon, straight from CMS NanoAOD.
#
#   tfpipe check examples/nanoaod.yaml --data-dir DIR
#
# Data: CMS Open Data of 2015, through scikit-hep-testdata. CMS does not endorse this work. The 200
# events show the language and the yields; they are far too few to train a useful classifier.
# The folder `corrections` beside DIR has CMS's files for 2018, from its jsonpog-integration. They
# are of another year than the events, and only show the syntax.
data:
  group: Events
  processes:
    - {name: tt_muon, files: nanoAOD_*.root, xsec: 831.76, selection: count(muons) > 0}
    - {name: tt_other, files: nanoAOD_*.root, xsec: 831.76, selection: count(muons) == 0}
  lumi: 2256                    # in 1/pb, as xsec is in pb
  # For a skim, give each process sum_of_weights: {group: Runs, column: genEventSumw}.
  generator_weight: genWeight
  corrections:
    pileup: {file: ../corrections/puWeights.json.gz, name: Collisions18_UltraLegacy_goldenJSON}
    electron_id: {file: ../corrections/electron.json.gz, name: UL-Electron-ID-SF}
  weight: >-
    genWeight * pileup(Pileup_nTrueInt, "nominal")
    * prod(electron_id("2018", "sf", "Veto", electrons.eta + electrons.deltaEtaSC, electrons.pt))
  lumi_mask: ../corrections/Cert_314472-325175_*.txt   # for a process with role: data
  event_id: [run, luminosityBlock, event]
  defaults: {HLT_IsoTkMu20: false}

  define:
    muons: Muon[pt > 15 and abs(eta) < 2.4 and pfRelIso04_all < 0.25]
    electrons: Electron[pt > 15 and abs(eta) < 2.5 and cutBased >= 1]
    leptons: sort(merge(electrons, muons))
    jets: clean(Jet[pt > 15 and abs(eta) < 4.7 and jetId & 2], leptons, 0.4)
    bjets: sort(jets, btagCSVV2)[:2]
    m_bb: (bjets[0] + bjets[1]).mass
    dr_bb: delta_r(bjets[0], bjets[1])
    m_ll: (leptons[0] + leptons[1]).mass
    mt: transverse_mass(leptons[0], MET)
  selection:
    - HLT_IsoMu20 or HLT_IsoTkMu20 or HLT_Ele23_WPLoose_Gsf
    - count(leptons) >= 1 and count(jets) >= 1

  features: [m_bb, dr_bb, m_ll, mt, MET_pt, 'leptons[0].pt', 'bjets[0].pt', 'bjets[0].btagCSVV2']
  nonfinite: fill               # an event with one lepton has no m_ll
  objects:
    jets: {fields: [pt, eta], max: 3}

training: {folds: 2, stopping_fraction: 0.3}
