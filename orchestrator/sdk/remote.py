"""The controller behind a URL."""

import secrets
from collections.abc import Iterator
from typing import Any, TypeVar, cast
from urllib.parse import quote

import httpx
import msgspec
import tenacity

from orchestrator import operations as ops
from orchestrator.errors import InvalidInput, OrchestratorError, ServerUnavailable, TooLarge
from sandbox_runtime.protocol.lines import LineBuffer
from sandbox_runtime.protocol.records import MEGABYTE

R = TypeVar("R")
RETRY_SECONDS = 5


class Remote:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url.rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise InvalidInput(f"The URL {url!r} must begin with http:// or https://.")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInput("The API key has characters that no key has.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {api_key.strip()}"} if api_key else {},
            timeout=httpx.Timeout(None, connect=10),  # the server keeps every deadline
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
        )

    def perform(self, operation: ops.Operation[R], key: str | None = None) -> R:
        method, _, template = operation.route.partition(" ")
        fields = msgspec.json.decode(ops.to_json(operation), type=dict[str, msgspec.Raw])
        in_path = {name: fields.pop(name) for name in operation.path_fields()}
        path = template.format_map({name: _segment(getattr(operation, name)) for name in in_path})
        options: dict[str, Any]
        if method == "POST":
            body = msgspec.json.encode(fields)
            if len(body) > operation.max_body_bytes:
                raise TooLarge(f"The request is over {operation.max_body_bytes // MEGABYTE} MB.")
            # With a key of its own, every request is safe to send again.
            headers = {
                "Content-Type": "application/json",
                "Idempotency-Key": key or secrets.token_hex(12),
            }
            options = {"content": body, "headers": headers}
        else:
            options = {"params": {name: getattr(operation, name) for name in fields}}
        response = self._send(self._client.build_request(method, self._url + path, **options))
        try:
            return cast("R", msgspec.json.decode(response.content, type=operation.returns()))
        except msgspec.DecodeError as error:
            raise ServerUnavailable(
                f"{self._url} gave an answer that cannot be read: {error}."
            ) from None

    def trace(self, episode: str) -> Iterator[bytes]:
        url = f"{self._url}/v1/episodes/{_segment(episode)}/trace"
        response = self._send(self._client.build_request("GET", url), stream=True)
        lines = LineBuffer(1 << 40)
        try:
            for chunk in response.iter_bytes():
                yield from lines.feed(chunk)
        except httpx.TransportError as error:
            raise ServerUnavailable(f"{self._url} broke off the trace: {error}.") from None
        finally:
            response.close()

    def close(self) -> None:
        self._client.close()

    def _send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        try:
            try:
                response = self._client.send(request, stream=stream)
            except httpx.TransportError:
                response = _patiently(self._client.send, request, stream=stream)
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
