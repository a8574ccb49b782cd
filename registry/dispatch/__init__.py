"""Calls into plugins: checked, retried, and with errors that name the URI."""
