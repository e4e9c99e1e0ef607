"""The service's OpenAPI description. The routes read their own bodies, so it is written here."""

import copy
import json
from typing import Any

from fastapi import Response
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from crossward.model.live.shapes import Answer
from crossward.model.model import Model
from crossward.serve.bundle import BUNDLE

PLACE = "#/components/schemas/"
REFUSALS = {
    401: "The token is missing or wrong.",
    413: "The body is too large.",
    422: "The input is bad. The answer names the field and the cause.",
}


class Refusal(TypedDict):
    field: str
    cause: str
    model_id: str


def _one_or_many(name: str) -> dict[str, Any]:
    return {"anyOf": [one := {"$ref": PLACE + name}, {"type": "array", "items": one}]}


def _route(
    kind: str, takes: dict[str, Any], gives: dict[str, Any], refusal: dict[str, Any]
) -> dict[str, Any]:
    said = {200: ("The answer.", gives)} | {code: (why, refusal) for code, why in REFUSALS.items()}
    return {
        "response_class": Response,
        "responses": {
            code: {"description": why, "content": {kind: {"schema": own}}}
            for code, (why, own) in said.items()
        },
        "openapi_extra": {"requestBody": {"required": True, "content": {kind: {"schema": takes}}}},
    }


def _resource(kind: str) -> dict[str, Any]:
    return {"type": "object", "properties": {"resourceType": {"const": kind}}}


SCORE = _route(
    "application/json", _one_or_many("Record"), _one_or_many("Answer"), {"$ref": PLACE + "Refusal"}
)
FHIR = _route(
    "application/fhir+json",
    {"$ref": PLACE + "Bundle"},
    _resource("RiskAssessment"),
    _resource("OperationOutcome"),
)


def described(plain: dict[str, Any], model: Model, *, has_token: bool) -> dict[str, Any]:
    record, schemas = model.record_schema(), dict[str, Any]()
    del record["$schema"], record["$defs"]["Recording"]["properties"]["path"]
    for own in (
        record,
        TypeAdapter(Answer).json_schema(),
        TypeAdapter(Refusal).json_schema(),
        BUNDLE.json_schema(),
    ):
        schemas |= own.pop("$defs", {}) | ({own["title"]: own} if "title" in own else {})
    plain["components"] = {
        "schemas": json.loads(json.dumps(schemas).replace('"#/$defs/', f'"{PLACE}'))
    }
    body = plain["paths"]["/score"]["post"]["requestBody"] = copy.deepcopy(
        SCORE["openapi_extra"]["requestBody"]
    )
    body["content"]["application/json"]["example"] = model.example_record()
    # As code, since the page reads this as Markdown and the outcome's name is the user's text.
    outcome = " ".join(
        model.about.get("outcome_name", model.about["outcome"]).replace("`", "'").split()
    )
    plain["info"]["description"] = (
        f"The model {model.id} predicts `{outcome}`, {model.timing.in_words}."
    )
    if has_token:
        plain["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        plain["security"] = [{"token": []}]
    return plain
