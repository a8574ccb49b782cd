"""The disk tier. docs/disk-format.md specifies its format."""
