"""The routes."""

import asyncio
import re
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from crossward.errors import RecordError, quoted
from crossward.model.live.reader import Stay
from crossward.model.live.scorer import Scorer
from crossward.model.live.shapes import Answer, Record, checked
from crossward.model.model import Model
from crossward.serve import fhir, openapi
from crossward.serve.gate import Gate, Metrics, log
from crossward.serve.log import ServiceLog

MOST_RECORDS = 1000
FHIR_JSON = "application/fhir+json"


class Service:
    """One thread scores, a record at a time, so a long list does not hold up the other clients."""

    def __init__(self, model: Model, log_file: Path | None, codes: Path | None) -> None:
        self.model, self.scorer, self.codes = model, Scorer(model), codes
        self.metrics, self._thread = Metrics(model.id), ThreadPoolExecutor(1)
        self.log = log_file and ServiceLog(log_file, self.scorer)

    async def in_turn(self, work: Callable[..., Any], *given: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *given)

    def answer(self, given: Any, explain: bool) -> tuple[Answer, Record, Stay]:
        record = checked(given)
        for number, recording in enumerate(record.get("recordings", ())):
            if recording.get("path") is not None:
                raise RecordError(
                    f"recordings[{number}].path",
                    "The service opens no file. It takes only notes, as `text`.",
                )
        stay = self.scorer.read(record)
        return self.scorer.answer(record, stay, explain=explain), record, stay

    def kept(self, answer: Answer, record: Record, stay: Stay) -> Answer:
        """A patient gets an answer even if the disk is full."""
        self.metrics.answers.labels(answer["status"]).inc()
        try:
            if self.log:
                self.log.add(record, stay)
        except sqlite3.Error as error:
            self.metrics.unlogged.inc()
            log.error(f"A record could not be kept in the log: {error}")
        return answer

    def one(self, given: Any, explain: bool) -> Answer:
        return self.kept(*self.answer(given, explain))

    async def many(self, records: list[Any], explain: bool) -> list[Answer]:
        """If one is refused, none is logged."""
        if len(records) > MOST_RECORDS:
            raise RecordError("body", f"The list is over the limit of {MOST_RECORDS:,} records.")
        found = []
        for number, given in enumerate(records):
            try:
                found.append(await self.in_turn(self.answer, given, explain))
            except RecordError as error:
                raise RecordError(f"[{number}].{error.field}", error.cause) from None
        return [await self.in_turn(self.kept, *own) for own in found]

    def assessment(self, bundle: Any, encounter: str | None, at: str | None) -> dict[str, Any]:
        record, notes = fhir.as_record(bundle, self.scorer, self.codes, encounter)
        try:
            answer = self.one(
                record | {"at": at and re.sub(r"(?<=:\d\d) ", "+", at)}, False
            )  # as a URL reads +
        except RecordError as error:  # the client never saw the record that the field is in
            raise RecordError("at" if error.field == "at" else "entry", error.cause) from None
        answer["notes"] += notes
        return fhir.risk_assessment(answer, self.model)

    def refusal(self, path: str, code: int, field: str, cause: str) -> Response:
        headers = {"www-authenticate": 'Basic realm="crossward"'} if code == 401 else {}
        if path == "/fhir":
            return JSONResponse(fhir.operation_outcome(field, cause), code, headers, FHIR_JSON)
        return JSONResponse(
            {"field": field, "cause": cause, "model_id": self.model.id}, code, headers
        )

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        yield
        self._thread.shutdown()
        if self.log:
            self.log.close()


async def _body(request: Request, *options: str) -> Any:
    for name in request.query_params.keys() - {*options}:
        raise RecordError(name[:60], f"There is no such option. This route has {quoted(options)}.")
    try:
        return from_json(await request.body(), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise RecordError("body", f"It is not JSON: {error}.") from None
    except ClientDisconnect:
        raise RecordError("body", "It was cut short.") from None


def create_app(
    model: Model,
    *,
    token: str | None = None,
    log_file: Path | None = None,
    codes: Path | None = None,
) -> Gate:
    service = Service(model, log_file, codes)
    app = FastAPIOffline(
        title="crossward",
        version=version("crossward"),
        redoc_url=None,
        static_url="/static",
        lifespan=service.lifespan,
        redirect_slashes=False,
        # The environment could otherwise have FastAPI send requests' details elsewhere.
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )

    @app.post("/score", **openapi.SCORE)
    async def score(
        request: Request,
        explain: Annotated[bool, Query(description="Add the main contributions.")] = False,
    ) -> Response:
        """Takes a record, or a list of them, and gives an answer to each."""
        given = await _body(request, "explain")
        found = await (
            service.many(given, explain)
            if isinstance(given, list)
            else service.in_turn(service.one, given, explain)
        )
        return Response(to_json(found), media_type="application/json")

    async def assess(
        request: Request,
        encounter: Annotated[
            str | None, Query(description="Its id. By default the latest stay.")
        ] = None,
        at: Annotated[
            str | None, Query(description="The present: a time, or a duration such as 14h.")
        ] = None,
    ) -> Response:
        """Takes a FHIR R4 Bundle, and gives a RiskAssessment. Its `probabilityDecimal` is a percentage."""
        found = await service.in_turn(
            service.assessment, await _body(request, "encounter", "at"), encounter, at
        )
        return Response(to_json(found), media_type=FHIR_JSON)

    if model.outcome.kind != "continuous":  # a RiskAssessment has no place for an amount
        app.post("/fhir", **openapi.FHIR)(assess)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Needs no token."""
        return {"status": "ok", "model_id": model.id}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Counts and latencies, for Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def refuse(request: Request, error: Any) -> Response:
        path = request.scope["path"]
        if isinstance(error, RecordError):
            return service.refusal(path, 422, error.field, error.cause)
        if isinstance(error, RequestValidationError):
            first = error.errors()[0]
            return service.refusal(path, 422, str(first["loc"][-1]), f"{first['msg']}.")
        response = service.refusal(
            path, error.status_code, "body" if error.status_code == 413 else "request", error.detail
        )
        response.headers.update(error.headers or {})
        return response

    for kind in (RecordError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, refuse)
    app.openapi_schema = openapi.described(app.openapi(), model, has_token=bool(token))
    return Gate(app, model.id, token, service.metrics, service.refusal)
