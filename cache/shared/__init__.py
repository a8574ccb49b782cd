"""The shared tier: blocks on a Valkey server or cluster, for many machines."""
