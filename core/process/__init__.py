"""Forks, exit, signals and the garbage collector."""
