"""Keeps records in a temporary file until their upload.

The tunnel takes a request for each bucket at each upload. Changes that are spread over many tables
fill the memory while every bucket is still nearly empty, and would need those requests many times
in a unit.
"""

import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from typing import IO

from beam_cdc.transforms.maxcompute.cdc.pieces import Part
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records
from beam_cdc.transforms.maxcompute.tunnel.session import TunnelSession


class Spill:
    """The file has no name, and exists only while it holds records."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size = 0
        self._places: dict[str, list[tuple[TunnelSession, int, int]]] = defaultdict(list)

    def write(self, sessions: Mapping[str, list[Part]], room: int) -> bool:
        """Adds each session's parts. It adds none and returns false if the file or disk is full."""
        if self._size >= room:
            return False
        places, end = {}, self._size
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            for name, parts in sessions.items():
                # Plain tuples are pickled several times faster than named ones.
                plain = [[(at, *some) for at, some in part.buckets.items()] for part in parts]
                data = pickle.dumps(plain)
                if os.pwrite(self._file.fileno(), data, end) < len(data):
                    return False
                places[name] = parts[0].session, end, len(data)
                end += len(data)
        except OSError:
            return False
        for name, place in places.items():
            self._places[name].append(place)
        self._size = end
        return True

    def take(self, session_id: str) -> list[Part]:
        """Removes a session's parts, and returns them in the order in which they were added."""
        parts = []
        for session, start, size in self._places.pop(session_id, ()):
            assert self._file is not None
            for plain in pickle.loads(os.pread(self._file.fileno(), size, start)):
                parts.append(Part(session, {at: Records(data, sums) for at, data, sums in plain}))
        if not self._places:
            self.clear()
        return parts

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._size = None, 0
        self._places.clear()
