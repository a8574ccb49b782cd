"""Making one tree like another."""
