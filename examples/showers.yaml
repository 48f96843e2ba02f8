# The energy of a gamma ray from the image of its air shower, with an interval for each event.
#
#   law run Report --version showers --config examples/showers.yaml --data-dir DIR
#
# Data: 1,000 simulated showers of the FACT telescope, from the GitHub repository
# fact-project/aict-tools (MIT licence).
data:
  processes:
    - {name: gamma, files: gamma.hdf5, group: events}
  target: {energy: corsika_event_header_total_energy}   # in GeV, over two decades
  features:
    [size, length, width, leakage1, leakage2, num_islands, num_pixel_in_shower, 'concentration_*',
     'skewness_*', 'kurtosis_*', slope_long, timespread, photoncharge_shower_mean,
     photoncharge_shower_variance, distance]
  define:
    distance: hypot(cog_x - source_position_x, cog_y - source_position_y)
  spectators: [ceres_event_basic_impact, pointing_position_zd]
