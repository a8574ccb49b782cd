"""The HTTP client that the built-in plugins share."""
