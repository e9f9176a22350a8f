"""Speaks HTTP to one endpoint, on connections that threads share. It follows no redirect."""

import ssl
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from odps import errors
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Timeout
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError
from urllib3.util import create_urllib3_context

from beam_cdc.transforms.errors import ConfigError
from beam_cdc.transforms.keepalive import KEEPALIVE

_TIMEOUT = Timeout(connect=20, read=120)  # The connect timeout also limits each send.
GLANCE = Timeout(connect=10, read=15)
"""The timeout for a request that only checks whether the endpoint is there."""
_CHUNK = 1 << 20
_REQUEST_ID = "x-odps-request-id"


@dataclass
class Request:
    """As much of a request as pyodps needs to sign it."""

    method: str
    url: str
    headers: dict[str, str]


class Answered(NamedTuple):
    """A request, as its method and path, and the id that MaxCompute gave it, if any."""

    request: str
    id: str


def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Returns a context for all of a pool's connections, which reads its certificates only once.

    urllib3 would read them for each connection, and a commit opens hundreds.
    """
    context = create_urllib3_context()
    context.load_verify_locations = cache(context.load_verify_locations)  # type: ignore[method-assign, assignment]
    context.load_verify_locations(file, folder, None)
    return context


class Connections:
    """A pool of connections to one endpoint.

    It also stands in for pyodps's `requests.Session`, which is per thread and follows redirects.
    Proxies and certificates come from the environment, as `requests` reads it.

    Attributes:
      proxied: Whether a proxy is in between. Its address may hold a password.
    """

    def __init__(self, endpoint: str, size: int) -> None:
        self._adapter = adapter = HTTPAdapter(pool_maxsize=size)
        with requests.Session() as session:
            self._settings = session.merge_environment_settings(endpoint, {}, False, True, None)
        verify, proxies = self._settings["verify"], self._settings["proxies"]
        try:
            root = requests.Request("GET", endpoint).prepare()
        except ValueError:
            raise ConfigError(f"{endpoint} has no valid host and port. Correct it.") from None
        self.proxied = bool(requests.utils.select_proxy(endpoint, proxies))
        try:
            pool: Any = adapter.get_connection_with_tls_context(root, verify, proxies)
        except (ValueError, TypeError):  # The text of these errors can quote the proxy's password.
            raise ConfigError(
                f"The proxy that the environment names for {endpoint} cannot be used. Set "
                f"{urlsplit(endpoint).scheme}_proxy to http://HOST:PORT, with any password "
                "percent-encoded, or list the host in no_proxy."
            ) from None
        try:
            adapter.cert_verify(pool, endpoint, verify, None)  # type: ignore[no-untyped-call]
            if pool.scheme == "https":
                pool.conn_kw["ssl_context"] = _tls_context(pool.ca_certs, pool.ca_cert_dir)
        except OSError:
            raise ConfigError(
                f"There are no certificates at {verify}. Correct REQUESTS_CA_BUNDLE."
            ) from None
        pool.conn_kw["socket_options"] = [*HTTPConnection.default_socket_options, *KEEPALIVE]
        self._pool, self._endpoint = pool, endpoint
        self._latest = threading.local()
        self._target = adapter.request_url(root, proxies).rstrip("/")

    def merge_environment_settings(self, url: str, proxies: Any, stream: bool, *_: Any) -> Any:
        return {**self._settings, "stream": stream}

    def send(self, request: Any, **options: Any) -> requests.Response:
        timeout = GLANCE if options["timeout"] is GLANCE else _TIMEOUT
        response = self._adapter.send(request, **{**options, "timeout": timeout})
        self._latest.exchange = request, response.headers.get(_REQUEST_ID, "")
        return response

    @property
    def latest(self) -> Answered:
        """The last request of this thread that was answered."""
        request, id = getattr(self._latest, "exchange", (None, ""))
        return Answered(f"{request.method} {urlsplit(request.url).path}" if request else "", id)

    def exchange(self, request: Request, body: bytes, stream: bool) -> BaseHTTPResponse:
        """Sends a request through bare urllib3, in half the time, and raises pyodps's errors."""
        # A socket's timeout covers a whole call, so a large body is sent in chunks.
        chunks = [memoryview(body)[at : at + _CHUNK] for at in range(0, len(body), _CHUNK)]
        try:
            response: BaseHTTPResponse = self._pool.urlopen(
                request.method,
                self._target + request.url.removeprefix(self._endpoint),
                chunks or None,
                request.headers,
                retries=self._adapter.max_retries,
                redirect=False,
                assert_same_host=False,
                timeout=_TIMEOUT,
                preload_content=False,
            )
            self._latest.exchange = request, response.headers.get(_REQUEST_ID, "")
            if response.status >= 300:
                raise errors.parse_response(self._adapter.build_response(request, response))  # type: ignore[arg-type]
            if not stream:
                response.read(cache_content=True)
        except (HTTPError, OSError) as error:
            raise requests.ConnectionError(error) from error
        return response
