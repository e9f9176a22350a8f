"""How many uploads go at once. Each waits at a barrier, so that no test depends on timing."""

import threading
from collections import Counter
from dataclasses import replace

import pytest

from beam_cdc.transforms.errors import TransientError
from beam_cdc.transforms.maxcompute.tunnel import uploader as flush
from beam_cdc.transforms.maxcompute.tunnel.encoding import Records
from beam_cdc.transforms.maxcompute.tunnel.uploader import Flush, Upload
from beam_cdc.transforms.model.names import TableId
from tests.maxcompute.project import client_of
from tests.maxcompute.values import changes_of, session_for

SESSION = session_for(changes_of({"id": [1]}, ["id"]))


def uploads(tables, buckets, size=1):
    parts = [Records(bytes(size), bytes(4))]
    sessions = [replace(SESSION, id=f"s{n}", table=TableId("", f"t{n}")) for n in range(tables)]
    return [Upload(session, bucket, parts) for session in sessions for bucket in buckets]


@pytest.mark.parametrize(
    ("tables", "size", "at_once"),
    [(1, 1, 2), (12, 1, 6), (12, 2 << 20, 3), (1, 4 << 20, 2), (12, 4 << 20, 2)],
)
def test_small_uploads_of_many_tables_overlap(monkeypatch, tables, size, at_once):
    together, lock = threading.Barrier(at_once, timeout=60), threading.Lock()
    flying, most, sent = Counter(), Counter(), []

    def upload(_client, session, number, _parts):
        with lock:
            flying.update([session.id, "all"])
            most.update(flying - most)
        together.wait()
        with lock:
            flying.subtract([session.id, "all"])
            sent.append((session.id, number))

    monkeypatch.setattr(flush, "upload", upload)
    client = client_of("http://127.0.0.1:1", flush_threads=2, upload_threads=6)
    shares = [uploads(tables, buckets, size) for buckets in (range(4), range(4, 8))]
    for each in [Flush(client, share) for share in shares]:
        each.finish()
    assert sorted(sent) == sorted((due.session.id, due.number) for share in shares for due in share)
    assert most.pop("all") == at_once
    assert max(most.values()) <= 2


def test_a_failure_ends_the_uploads_of_its_table_only(monkeypatch):
    tried, error = [], TransientError("no answer")

    def upload(_client, session, number, _parts):
        tried.append((session.id, number))
        if session.id == "s0":
            raise error

    monkeypatch.setattr(flush, "upload", upload)
    client = client_of("http://127.0.0.1:1", upload_threads=1)
    running = Flush(client, uploads(2, range(3)))
    assert running.finish_each_table() == {TableId("", "t0"): error}
    with pytest.raises(TransientError, match="no answer"):
        running.finish()
    assert tried == [("s0", 0), ("s1", 0), ("s1", 1), ("s1", 2)]
