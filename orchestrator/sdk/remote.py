"""The controller behind a URL."""

import secrets
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import httpx
import msgspec
import tenacity

from orchestrator import operations as ops
from orchestrator.errors import InvalidInput, OrchestratorError, ServerUnavailable, TooLarge
from sandbox_runtime.protocol.lines import LineBuffer
from sandbox_runtime.protocol.records import MEGABYTE

R = TypeVar("R")
RETRY_SECONDS = 5
_TIMEOUTS = {"timeout": {"connect": 10}}  # the server keeps every other deadline


class Remote:
    def __init__(self, url: str, api_key: str | None, local_key_file: Path) -> None:
        """The key in the file is never sent to another machine."""
        self._url = url.rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise InvalidInput(f"The URL {url!r} must begin with http:// or https://.")
        try:
            address = httpx.URL(self._url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"The URL {url!r} is not valid: {error}.") from None
        is_local = address.host in ("localhost", "127.0.0.1", "::1")
        if not api_key and is_local and local_key_file.exists():
            api_key = local_key_file.read_text()
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInput("The API key has characters that no key has.")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        direct = is_local or proxy_bypass(address.host)
        # No client: it adds cookies and redirects, which are not wanted, and a tenth to a step.
        self._transport = httpx.HTTPTransport(
            proxy=None if direct else getproxies().get(address.scheme),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
        )
        self._address = lru_cache(4096)(lambda path: httpx.URL(self._url + path))

    def perform(self, operation: ops.Operation[R], key: str | None = None) -> R:
        method, _, template = operation.route.partition(" ")
        fields = msgspec.json.decode(ops.to_json(operation), type=dict[str, msgspec.Raw])
        in_path = {name: fields.pop(name) for name in operation.path_fields()}
        path = template.format_map({name: _segment(getattr(operation, name)) for name in in_path})
        if method == "POST":
            body = msgspec.json.encode(fields)
            if len(body) > operation.max_body_bytes:
                raise TooLarge(f"The request is over {operation.max_body_bytes // MEGABYTE} MB.")
            # With a key of its own, every request is safe to send again.
            key = key or secrets.token_hex(12)
            headers = {"Content-Type": "application/json", "Idempotency-Key": key}
            response = self._send(method, path, headers, body)
        else:
            query = urlencode({name: getattr(operation, name) for name in fields})
            response = self._send(method, f"{path}?{query}")
        try:
            return cast("R", msgspec.json.decode(response.content, type=operation.returns()))
        except msgspec.DecodeError as error:
            raise ServerUnavailable(
                f"{self._url} gave an answer that cannot be read: {error}."
            ) from None

    def trace(self, episode: str) -> Iterator[bytes]:
        response = self._send("GET", f"/v1/episodes/{_segment(episode)}/trace", stream=True)
        lines = LineBuffer(1 << 40)
        try:
            for chunk in response.iter_bytes():
                yield from lines.feed(chunk)
        except httpx.TransportError as error:
            raise ServerUnavailable(f"{self._url} broke off the trace: {error}.") from None
        finally:
            response.close()

    def close(self) -> None:
        self._transport.close()

    def _send(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        body: bytes | None = None,
        *,
        stream: bool = False,
    ) -> httpx.Response:
        headers = self._headers | (headers or {})
        request = httpx.Request(
            method, self._address(path), headers=headers, content=body, extensions=_TIMEOUTS
        )

        def exchange() -> httpx.Response:
            response = self._transport.handle_request(request)
            if not stream:
                response.read()
            return response

        try:
            try:
                response = exchange()
            except httpx.TransportError:
                response = _patiently(exchange)
        except httpx.TransportError as error:
            raise ServerUnavailable(f"No server answers at {self._url}: {error}.") from None
        if response.is_success:
            return response
        if response.headers.get("Content-Type") == "application/problem+json":
            raise OrchestratorError.from_problem(msgspec.json.decode(response.read()))
        response.close()
        raise ServerUnavailable(
            f"{self._url} answered {response.status_code}. Is it the right URL?"
        )


_patiently = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(httpx.TransportError),
    wait=tenacity.wait_exponential(0.05, max=1),
    stop=tenacity.stop_after_delay(RETRY_SECONDS),
    reraise=True,
)


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")
