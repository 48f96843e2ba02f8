# A forecast of gridded fields. Train it with: law run TrainModel --version v1
kind: fields

# tfpipe generates the files named below. Remove this line to read your own.
synthetic: true

data:
  files: [2019.h5, 2020.h5]  # HDF5 with `fields`, NetCDF or Zarr
  valid_files: 2021.h5       # without it, the last frames of `files` are held out
  n_history: 1               # frames before the present one
  n_future: 1
  roll: true                 # the grid goes around the globe

training: {batch_size: 16, epochs: 5, learning_rate: 3e-3}
