"""Turns rows of Arrow values into texts that can go into sets and dicts."""

import pyarrow as pa


def key_identities(keys: pa.RecordBatch) -> list[str]:
    """Returns a text for each key. Two texts are equal only if the sink takes the keys for one."""
    return [repr(key) for key in zip(*(column.to_pylist() for column in keys), strict=True)]
