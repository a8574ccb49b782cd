"""The inside of `warmfs.aio`."""
