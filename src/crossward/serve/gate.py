"""What every request passes before any route sees it, and the counts for Prometheus."""

import base64
import hmac
import ipaddress
import logging
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger("uvicorn.error")  # ours is silenced, since its warnings may quote a record

LARGEST_BODY = 16 * 2**20
ROUTES = ("/score", "/fhir", "/health", "/metrics")
SECONDS = (0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    # The pages may load nothing from anywhere else.
    "content-security-policy": "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'none'",
}
TOO_LARGE = f"The body is over the limit of {LARGEST_BODY // 2**20} MiB."


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Metrics:
    def __init__(self, model_id: str) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        Info("crossward_model", "The model that is served.", registry=own).info({"id": model_id})
        self.requests = Counter(
            "crossward_requests", "By HTTP status.", ("route", "code"), registry=own
        )
        self.answers = Counter(
            "crossward_answers", "Records, by their status.", ("status",), registry=own
        )
        self.unlogged = Counter(
            "crossward_log_failures", "Records that --log could not keep.", registry=own
        )
        self.seconds = Histogram(
            "crossward_request_seconds",
            "Time to answer.",
            ("route",),
            buckets=SECONDS,
            registry=own,
        )


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        model_id: str,
        token: str | None,
        metrics: Metrics,
        refusal: Callable[[str, int, str, str], Response],
    ) -> None:
        self.app, self.token, self.metrics, self.refusal = app, token, metrics, refusal
        self.headers = [
            (k.encode(), v.encode()) for k, v in (HEADERS | {"x-model-id": model_id}).items()
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, size, code, path = time.perf_counter(), 0, 0, scope["path"]

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > LARGEST_BODY:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            nonlocal code
            if message["type"] == "http.response.start":
                code, message["headers"] = message["status"], [*message["headers"], *self.headers]
            await send(message)

        try:
            refused = self._refused(path, Headers(scope=scope))
            await (self.refusal(path, *refused) if refused else self.app)(scope, limited, marked)
        except Exception as error:
            # Where it happened, but not its message, which may quote the record.
            log.error(f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}")
            if not code:
                await self.refusal(path, 500, "service", "This is a fault of crossward's.")(
                    scope, receive, marked
                )
        route = path if path in ROUTES else "other"
        self.metrics.requests.labels(route, code).inc()
        self.metrics.seconds.labels(route).observe(time.perf_counter() - began)
        return None

    def _refused(self, path: str, headers: Headers) -> tuple[int, str, str] | None:
        if self.token:
            if path != "/health" and not hmac.compare_digest(_secret(headers), self.token.encode()):
                return 401, "Authorization", "Send the service's token, as `Bearer TOKEN`."
        elif not is_loopback(_host(headers)):  # another site's name may have been pointed here
            return 403, "Host", "With no token, the service answers only as localhost."
        if path in ROUTES[:2] and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return 403, "Sec-Fetch-Site", "Another site's page may not send records."
        if int(headers.get("content-length", 0)) > LARGEST_BODY:
            return 413, "body", TOO_LARGE
        return None


def _host(headers: Headers) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{headers.get('host', '')}").hostname or ""
    return ""


def _secret(headers: Headers) -> bytes:
    """A browser sends it as the password of any user."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(given).partition(b":")[2]
    return given.strip().encode() if scheme.lower() == "bearer" else b""
