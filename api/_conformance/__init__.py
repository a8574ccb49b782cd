"""The conformance suite that `warmfs.testing` offers to plugin authors."""
