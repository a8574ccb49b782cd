"""Requests for bytes, and the scheduler that runs them."""
