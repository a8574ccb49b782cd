"""The disk tier. docs/caching.md specifies its format."""
