"""Applies a source's table events to the sink tables, in the background."""
