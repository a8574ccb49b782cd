"""Waiting for the engine on an event loop, for `warmfs.aio` and the S3 endpoint."""
