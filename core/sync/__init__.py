"""Locks, completions, slots and threads."""
