# Single top against dibosons in simulated CMS events with a muon, from jagged ROOT branches.
#
#   law run Report --version cms --config examples/cms_tutorial.yaml --data-dir DIR
#
# Data: C. Sander and A. Schmidt (2012), CMS HEP Tutorial, CERN Open Data records 207-211. Neither
# CMS nor CERN endorses this work. qcd.root is left out: it has about two effective events.
kind: events

data:
  group: events
  processes:
    - {name: single_top, files: single_top.root, label: 'Single $t$', color: '#bd1f01'}
    - {name: ww, files: ww.root, label: WW, color: '#3f90da'}
    - {name: wz, files: wz.root, class: with_z, label: WZ}
    - {name: zz, files: zz.root, class: with_z, label: ZZ}
  classes:
    with_z: {label: WZ and ZZ, color: '#ffa90e', mix: xsec}

  define:
    Jet_pt: hypot(Jet_Px, Jet_Py)
    Jet_eta: asinh(Jet_Pz / Jet_pt)
    Muon_pt: hypot(Muon_Px, Muon_Py)
    Muon_eta: asinh(Muon_Pz / Muon_pt)
    Muon_rel_iso: Muon_Iso / Muon_pt
    MET: sqrt(MET_px**2 + MET_py**2)
    HT: sum(Jet_pt)
    n_b_jets: count(Jet_btag > 1.74)
    mT: sqrt(max(0, 2 * (Muon_pt[0] * MET - Muon_Px[0] * MET_px - Muon_Py[0] * MET_py)))
    m_mumu: >-
      where(NMuon >= 2,
            sqrt(max(0, sum(Muon_E)**2 - sum(Muon_Px)**2 - sum(Muon_Py)**2 - sum(Muon_Pz)**2)),
            -99999)

  selection: triggerIsoMu24 and NMuon >= 1 and max(Muon_pt) > 25
  features: [MET, HT, mT, m_mumu]
  missing: {m_mumu: -99999}
  categorical: [n_b_jets, NElectron]
  objects:
    jets: {fields: [Jet_pt, Jet_eta, Jet_btag], max: 3, sort_by: Jet_pt}
    muons: {fields: [Muon_pt, Muon_eta, Muon_rel_iso], max: 2, sort_by: Muon_pt}
  spectators: [NPrimaryVertices]
  weight: EventWeight

# Or try the network for sets of objects: --set model.type=attention
training: {folds: 3}
