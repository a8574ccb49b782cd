"""Readahead that follows a Parquet file's footer."""
