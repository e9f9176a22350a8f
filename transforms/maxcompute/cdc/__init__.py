"""The steps that write a source's changes: they encode, upload and commit, and start operations."""
