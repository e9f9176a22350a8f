import logging
import socket
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pytest
import trustme
from requests.adapters import HTTPAdapter

from beam_cdc.pipelines.local.emulator import Emulator
from beam_cdc.pipelines.local.mysql import free_port
from beam_cdc.transforms.errors import CdcError, ConfigError, TransientError
from beam_cdc.transforms.maxcompute.client import download
from beam_cdc.transforms.maxcompute.client.client import Refused, client_for
from beam_cdc.transforms.maxcompute.client.download import query
from beam_cdc.transforms.maxcompute.client.http import GLANCE
from beam_cdc.transforms.maxcompute.tunnel import session as tunnel
from beam_cdc.transforms.maxcompute.types.mapping import sink_schema_of
from beam_cdc.transforms.model.names import TableId
from tests.maxcompute.project import KEY, client_of, create, select, send, write
from tests.maxcompute.values import changes_of, session_for

ROW = changes_of({"Unit Price": [1.5], "ID": [1], "价格": [["a"]]}, ["ID"], name="Order-Lines")
NO_KEY = {"access_id": None, "access_key": None}


@pytest.fixture
def faults(emulator):
    emulator.faults.fired.clear()
    yield emulator.faults
    emulator.faults.clear()


@contextmanager
def serving(answer, tls=None):
    """A server on which `answer(path)` gives the status and body. Yields its URL and requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_any(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            whole = self.requestline, sorted(self.headers.items()), sent
            seen.append(SimpleNamespace(path=self.path, peer=self.client_address, whole=whole))
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def error_body(code, message):
    tags = {"Code": code, "Message": message, "RequestId": "r1", "HostId": "h"}
    return f"<Error>{''.join(f'<{k}>{v}</{k}>' for k, v in tags.items())}</Error>".encode()


class Provider:
    """Gives a new STS token whenever it is asked."""

    asked = 0

    def get_credential(self):
        self.asked += 1
        return SimpleNamespace(
            get_access_key_id=lambda: "the-access-id",
            get_access_key_secret=lambda: "the-access-key",
            get_security_token=lambda: f"token-{self.asked}",
        )


@pytest.mark.parametrize("schemas", [False, True])
def test_a_table_is_described_as_it_was_made(schemas):
    with Emulator(schemas=schemas) as emulator:
        client = client_of(emulator.endpoint)
        client.check_access()
        table = client.locate(ROW.table.id)
        assert (client.schemas, table.database) == (schemas, "app" if schemas else "")
        assert client.locate(table) == table
        assert client.describe(table) is None
        create(client, ROW)
        assert client.describe(table) == sink_schema_of(ROW.table)
        assert client.describe(table._replace(name="other")) is None


def test_threads_share_a_client(emulator):
    client = client_of(emulator.endpoint)

    def work(number):
        changes = changes_of({"id": [number]}, ["id"], name=f"t{number}")
        write(client, create(client, changes), changes)
        return select(client, f"SELECT id FROM t{number}")["id"][0].as_py()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == list(range(12))
    assert client_for(client.settings) is client_for(replace(client.settings))
    assert client_for(client.settings) is not client_for(replace(client.settings, access_key="b"))


def test_a_rejected_statement_is_refused(emulator):
    with pytest.raises(Refused, match=r"DROP TABLE missing.*ODPS-\d+"):
        client_of(emulator.endpoint).execute("DROP TABLE missing")


def test_a_statement_of_unknown_outcome_is_not_sent_again(emulator, faults):
    client = client_of(emulator.endpoint)
    client.execute("CREATE TABLE t (v INT)")
    faults.add(429, "sql")
    faults.add("lost_reply", "sql")
    with pytest.raises(TransientError):
        client.execute("INSERT INTO t VALUES (1)")
    assert select(client, "SELECT v FROM t").to_pylist() == [{"v": 1}]


@pytest.mark.parametrize(("sleep", "waits"), [(0.25, [0.25] * 2), (None, [0.1, 0.2])])
def test_retries_follow_the_settings(sleep, waits, monkeypatch):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: 0)
    monkeypatch.setattr("beam_cdc.transforms.maxcompute.client.endpoint.time", clock)
    with serving(lambda _: (502, b"")) as (url, seen), pytest.raises(TransientError, match="502"):
        client_of(url, retry_times=2, retry_sleep=sleep).describe(TableId("", "t"))
    assert (len(seen), slept) == (3, waits)
    assert len({request.peer for request in seen}) == 1, "the connection is used again"


@pytest.mark.parametrize(
    ("status", "body", "cure"),
    [
        (403, error_body("SignatureNotMatch", "the-access-id, the-token"), "Check the access id"),
        (401, b"", "Check the access id"),
        (404, error_body("NoSuchObject", "Project not found"), "Check the project's name"),
        (403, error_body("NoPermission", "\u009b[2J denied"), "Grant the account"),
        (404, b"<html>nothing</html>", "Check the endpoint"),
        (200, b"<html>welcome</html>", "Check the endpoint"),
        (200, b"welcome", "Check the endpoint"),
        (302, b"", "Check the endpoint"),
        (503, b"<html>authorization-sts-token:%20the%2Dtoken</html>", r"answered 503\.$"),
    ],
)
def test_wrong_settings_get_a_cure_and_show_no_secret(status, body, cure, caplog):
    caplog.set_level(logging.DEBUG)
    with serving(lambda _: (status, body)) as (url, _):
        client = client_of(url, sts_token="the-token")
        with pytest.raises(CdcError, match=cure) as caught:
            client.check_access()
    assert not isinstance(caught.value, TransientError)
    assert str(caught.value).isprintable()
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text + repr(client.settings)
    assert not [secret for secret in (*KEY.values(), "the-token") if secret in shown]


def test_an_endpoint_that_is_away():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = client_of(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TransientError, match="refused"):
            client.describe(TableId("", "t"))
        with pytest.raises(CdcError, match="Check the endpoint and the network") as caught:
            client.check_access()
    assert not isinstance(caught.value, TransientError)


@pytest.mark.parametrize("option", ["endpoint", "tunnel_endpoint"])
def test_the_check_tries_a_silent_endpoint_once(emulator, monkeypatch, option):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port, adapt = silent.getsockname()[1], HTTPAdapter.send

        def hurried(adapter, request, timeout, **options):
            assert timeout is GLANCE or f":{port}/" not in request.url
            timeout = (30, 0.05) if f":{port}/" in request.url else timeout
            return adapt(adapter, request, timeout=timeout, **options)

        monkeypatch.setattr(HTTPAdapter, "send", hurried)
        client = client_of(**{"endpoint": emulator.endpoint, option: f"http://127.0.0.1:{port}"})
        with pytest.raises(CdcError, match=f"no answer.*:{port} .timed out") as caught:
            client.check_access()
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert not isinstance(caught.value, TransientError)


@pytest.mark.parametrize("reply", [(404, b"<html>"), (403, b""), (200, b"<html>"), (200, b"[]")])
def test_a_gateways_page_is_a_passing_fault_once_the_service_has_answered(reply):
    replies = iter([reply, (200, b'{"Status": "normal"}'), reply])
    session = session_for(changes_of({"v": [1]}))
    with serving(lambda _: next(replies)) as (url, _):
        client = client_of(url, tunnel_endpoint=url, retry_times=0)
        with pytest.raises(CdcError, check=lambda error: not isinstance(error, TransientError)):
            tunnel.keep_alive(client, session)
        tunnel.keep_alive(client, session)
        with pytest.raises(TransientError):
            tunnel.keep_alive(client, session)


@pytest.mark.parametrize(
    "proxy", ["http://u:hunter2@127.0.0.1:{}", "http://u:hunter2#@127.0.0.1:{}", "ftp://127.0.0.1"]
)
def test_a_proxy_that_does_not_work_is_named_without_its_password(emulator, monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy.format(free_port()))
    monkeypatch.setenv("no_proxy", "other.invalid")
    with pytest.raises(CdcError, match="proxy that the environment names") as caught:
        client_of(emulator.endpoint).check_access()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("endpoint", "options"),
    [
        ("http://127.0.0.1:99999", {}),
        ("127.0.0.1:1", {}),
        ("http://127.0.0.1:port", {}),
        ("http://[::1", {}),
        ("http://127.0.0.1:1", {"access_key": None}),
        ("http://127.0.0.1:1", {"credentials": Provider}),
        ("http://127.0.0.1:1", {"credentials": "other", **NO_KEY}),
        ("http://127.0.0.1:1", {"sts_token": "a\nb"}),
        ("http://127.0.0.1:1", {"compression": "gzip"}),
        ("http://127.0.0.1:1", {"flush_threads": 0}),
        ("http://127.0.0.1:1", {"buckets": "4"}),
    ],
)
def test_settings_that_cannot_work(endpoint, options):
    with pytest.raises(ConfigError):
        client_of(endpoint, **options).check_access()


def test_the_quota_and_the_tunnel_endpoint_are_used():
    changes = changes_of({"v": [1]})
    with serving(lambda _: (200, b'{"Status": "normal"}')) as (address, uploads):
        found = address.removeprefix("http://").encode()
        with serving(lambda _: (200, found)) as (url, lookups):
            for endpoint in (None, address):
                client = client_of(url, quota_name="q1", tunnel_endpoint=endpoint)
                tunnel.keep_alive(client, session_for(changes))
    assert (len(lookups), len(uploads)) == (1, 2)
    assert all("quotaName=q1" in request.path for request in lookups + uploads)


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize(
    ("method", "size"), [("get", 0), ("post", 0), ("delete", 0), ("put", 5), ("put", 3 << 20)]
)
def test_a_tunnel_request_is_the_one_that_pyodps_makes(monkeypatch, method, size, proxied):
    path, body = "/projects/p/tables/%E4%BB%B7/upserts", b"\xff" * size
    params = {"partition": "day=a b+c,to=价/~'", "downloads": "", "rowrange": "(0,5)"}
    headers = {"Date": "Thu, 29 Feb 2024 12:00:00 GMT", "x-odps-tunnel-version": "6"}
    with serving(lambda _: (200, b"")) as (url, seen):
        monkeypatch.setenv("http_proxy", url if proxied else "")
        monkeypatch.setenv("no_proxy", "other.invalid")
        service = client_of(url, tunnel_endpoint=f"{url}/in", sts_token="the-token").tunnel
        service.send(method, path, params, headers, body, stream=False)
        options = {"params": params, "headers": headers, "data": body}
        service.rest.request(service.endpoint + path, method, **options)
    ours, theirs = seen
    assert ours.whole == theirs.whole
    assert ours.path.startswith(url if proxied else "/in/")
    assert "Authorization" in dict(ours.whole[1])


@pytest.mark.parametrize(
    ("name", "trusted"), [("127.0.0.1", True), ("127.0.0.1", False), ("other.invalid", True)]
)
def test_the_tunnel_must_have_a_trusted_certificate(monkeypatch, tmp_path, name, trusted):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem") if trusted else "")
    changes = changes_of({"id": [1]}, ["id"])
    right = trusted and name == "127.0.0.1"
    with (
        serving(lambda _: (200, b""), tls) as (url, seen),
        nullcontext() if right else pytest.raises(TransientError, match="CERTIFICATE_VERIFY"),
    ):
        send(client_of(url, tunnel_endpoint=url), session_for(changes), changes)
    assert len(seen) == right


def test_the_certificates_are_read_once_for_all_connections(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    together = threading.Barrier(3, timeout=60)
    with serving(lambda _: (200, b"%d" % together.wait()), tls) as (url, seen):
        client = client_of(url, tunnel_endpoint=url)
        assert client.tunnel
        (tmp_path / "ca.pem").write_text("no longer a certificate")
        with ThreadPoolExecutor(3) as pool:
            replies = pool.map(lambda _: client.send("get", "/", {}).data, range(3))
            assert sorted(replies) == [b"0", b"1", b"2"]
    assert len({request.peer for request in seen}) == 3


def test_idle_connections_are_kept_alive(emulator):
    client = client_of(emulator.endpoint)
    client.check_access()
    for service in (client._api, client.tunnel):
        connection = service._connections._pool._get_conn()
        assert connection.sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_only_200_confirms_an_upload():
    changes = changes_of({"id": [1]}, ["id"])
    with serving(lambda _: (202, b"")) as (url, seen), pytest.raises(TransientError, match="202"):
        send(client_of(url, tunnel_endpoint=url), session_for(changes), changes)
    assert len(seen) == 1


def test_an_expired_token_is_replaced_only_by_a_provider(emulator, faults):
    faults.add("expired_token")
    client_of(emulator.endpoint, credentials=Provider, **NO_KEY).check_access()
    assert faults.fired["expired_token"] == 1
    with pytest.raises(CdcError, match="needs `credentials`"):
        client_of(emulator.endpoint, sts_token="token-1").check_access()


def test_a_query_gives_all_its_rows_in_batches(emulator, monkeypatch):
    monkeypatch.setattr("beam_cdc.transforms.maxcompute.client.download._BLOCK", 1 << 16)
    client, changes = client_of(emulator.endpoint), changes_of({"v": range(30_000)})
    write(client, create(client, changes), changes)
    batches = list(query(client, "SELECT v FROM orders"))
    assert len(batches) > 1
    assert sorted(v for batch in batches for v in batch["v"].to_pylist()) == list(range(30_000))
    [empty] = query(client, "SELECT v FROM orders WHERE v < 0")
    assert (empty.num_rows, empty.schema) == (0, changes.rows.schema)


@pytest.mark.parametrize("harm", [lambda body: body[:100], lambda body: body[:100] + body[101:]])
def test_a_broken_download_goes_on_where_it_broke(emulator, monkeypatch, harm):
    client, changes = client_of(emulator.endpoint), changes_of({"v": range(50)})
    write(client, create(client, changes), changes)
    whole, times = download._blocks, iter([harm, harm])
    monkeypatch.setattr(download, "_blocks", lambda r: [next(times, bytes)(b"".join(whole(r)))])
    assert select(client, "SELECT v FROM orders ORDER BY v LIMIT 50") == pa.table(changes.rows)
    monkeypatch.setattr(download, "_blocks", lambda _: [b""])
    with pytest.raises(TransientError, match="ended early"):
        select(client, "SELECT v FROM orders")
