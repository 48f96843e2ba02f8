# Z + dark matter against four backgrounds, in simulated ATLAS events.
#
#   law run Report --version atlas --config examples/atlas_dark_matter.yaml --data-dir DIR
#
# Data: ATLAS Collaboration (2020), ATLAS Open Data at 13 TeV, as CSV files from the GitHub
# repositories atlas-outreach-data-tools/Histogram_Analyser_Dark_Matter (backgrounds and DM_200) and
# josephmartin1237/ATLAS-internship (other masses). Neither ATLAS nor CERN endorses this work.
kind: events

data:
  processes:
    - {name: dm_10, files: DM_10.csv, class: dm}
    - {name: dm_100, files: DM_100.csv, class: dm}
    - {name: dm_200, files: DM_200.csv, class: dm}
    - {name: dm_300, files: DM_300.csv, class: dm}
    - {name: dm_400, files: DM_400.csv, class: dm}
    - {name: dm_500, files: DM_500.csv, class: dm}
    - {name: dm_600, files: DM_600.csv, class: dm}
    - {name: dm_700, files: DM_700.csv, class: dm}
    - {name: dm_800, files: DM_800.csv, class: dm}
    - {name: dm_2000, files: DM_2000.csv, class: dm}
    - {name: zz, files: ZZ.csv, label: ZZ}
    - {name: wz, files: WZ.csv, label: WZ}
    - {name: non_resonant, files: Non-resonant_ll.csv, label: 'Non-resonant $\ell\ell$'}
    - {name: z_jets, files: Z+jets.csv, label: Z+jets}
  classes:
    dm: {label: Dark matter}

  features:
    [lead_lep_pt, sublead_lep_pt, mll, ETmiss, dRll, dphi_pTll_ETmiss, fractional_pT_difference,
     ETmiss_over_HT, N_bjets, sum_lep_charge]
  weight: totalWeight
