# One network for all ten masses of the dark matter, and a limit at each. 400 GeV is left out of the
# training, to show that the network interpolates. The data are those of atlas_dark_matter.yaml.
#
#   law run Report --version masses --config examples/atlas_parametrised.yaml --data-dir DIR
extends: atlas_dark_matter.yaml

data:
  parameters: [mass]
  processes:
    - {name: dm_10, files: DM_10.csv, class: dm, define: {mass: 10}}
    - {name: dm_100, files: DM_100.csv, class: dm, define: {mass: 100}}
    - {name: dm_200, files: DM_200.csv, class: dm, define: {mass: 200}}
    - {name: dm_300, files: DM_300.csv, class: dm, define: {mass: 300}}
    - {name: dm_400, files: DM_400.csv, class: dm, define: {mass: 400}, role: evaluate}
    - {name: dm_500, files: DM_500.csv, class: dm, define: {mass: 500}}
    - {name: dm_600, files: DM_600.csv, class: dm, define: {mass: 600}}
    - {name: dm_700, files: DM_700.csv, class: dm, define: {mass: 700}}
    - {name: dm_800, files: DM_800.csv, class: dm, define: {mass: 800}}
    - {name: dm_2000, files: DM_2000.csv, class: dm, define: {mass: 2000}}
    - {name: zz, files: ZZ.csv, label: ZZ}
    - {name: wz, files: WZ.csv, label: WZ}
    - {name: non_resonant, files: Non-resonant_ll.csv, label: 'Non-resonant $\ell\ell$'}
    - {name: z_jets, files: Z+jets.csv, label: Z+jets}

analysis:
  signal: dm
  systematics: {lumi: 1.017}
