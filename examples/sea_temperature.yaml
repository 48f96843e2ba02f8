# Next month's sea-surface temperature. Land is missing in the file, and stays out of the loss.
#
#   law run Report --version sea --config examples/sea_temperature.yaml --data-dir DIR
#
# Data: OSTIA of the Met Office, from the GitHub repository SciTools/iris-sample-data.
kind: fields

data:
  files: ostia_monthly.nc
  n_history: 1
  roll: true

training: {batch_size: 4, epochs: 20, learning_rate: 2e-3}
