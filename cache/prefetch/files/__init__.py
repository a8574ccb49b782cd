"""Readahead across files."""
