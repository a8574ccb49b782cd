"""The memory tier: blocks, their buffers, and which of them stay."""
