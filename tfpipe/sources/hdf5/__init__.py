"""HDF5 and NetCDF4 files."""
