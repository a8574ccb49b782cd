"""The file objects that `open` returns."""
