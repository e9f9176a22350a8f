"""Keeps the sink tables' companions: their changelogs and their periodic snapshots."""
