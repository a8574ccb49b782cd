"""The plugin contract, scheme lookup, typed options, settings and retries."""
