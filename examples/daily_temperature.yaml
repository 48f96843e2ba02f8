# Tomorrow's highest and lowest temperature from those of the last two days.
#
#   law run Report --version daily --config examples/daily_temperature.yaml --data-dir DIR
#
# Data: CanESM2 of the Canadian Centre for Climate Modelling and Analysis, adjusted by Ouranos, from
# the GitHub repository Ouranosinc/xclim-testdata. The last fifth of its one year is held out.
kind: fields

data:
  files: [tasmax_day_*.nc, tasmin_day_*.nc]
  n_history: 1

training: {batch_size: 16, epochs: 20, learning_rate: 1e-3}
