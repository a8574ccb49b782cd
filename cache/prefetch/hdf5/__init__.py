"""Readahead that follows an HDF5 file's B-trees."""
