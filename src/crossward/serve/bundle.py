"""The parts of a FHIR R4 Bundle that crossward reads. Any other part may be anything."""

from typing import Annotated, Any, Literal, Required

from pydantic import ConfigDict, Discriminator, Field, Tag, TypeAdapter, with_config
from typing_extensions import TypedDict

from crossward.data.formats.fhir_events import EVENTS

Text = Annotated[str, Field(max_length=4096)]
Time = Annotated[
    str,
    Field(
        pattern=r"^[12][0-9]{3}(-(0[1-9]|1[0-2])(-[0-3][0-9]"
        r"(T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?(Z|[-+][0-9]{2}:[0-9]{2}))?)?)?$"
    ),
]


class Coding(TypedDict, total=False):
    system: Text
    code: Text
    display: Text


class CodeableConcept(TypedDict, total=False):
    coding: list[Coding]
    text: Text


class Identifier(TypedDict, total=False):
    system: Text
    value: Text


class Reference(TypedDict, total=False):
    reference: Text
    type: Text
    identifier: Identifier
    display: Text


class Period(TypedDict, total=False):
    start: Time
    end: Time


class Quantity(TypedDict, total=False):
    value: float
    comparator: Literal["<", "<=", ">=", ">"]
    unit: Text
    code: Text


class Meta(TypedDict, total=False):
    lastUpdated: Time


class Resource(TypedDict, total=False):
    id: Text
    identifier: list[Identifier]
    meta: Meta


class Patient(Resource, total=False):
    resourceType: Required[Literal["Patient"]]
    gender: Text
    birthDate: Time
    deceasedBoolean: bool
    deceasedDateTime: Time


class Hospitalization(TypedDict, total=False):
    admitSource: CodeableConcept
    dischargeDisposition: CodeableConcept


class Encounter(Resource, TypedDict("Classed", {"class": Coding}, total=False), total=False):
    resourceType: Required[Literal["Encounter"]]
    status: Text
    subject: Reference
    period: Period
    priority: CodeableConcept
    hospitalization: Hospitalization
    serviceProvider: Reference
    partOf: Reference


class Named(Resource, total=False):
    resourceType: Required[Literal["Organization", "Medication"]]
    name: Text
    code: CodeableConcept


class Component(TypedDict, total=False):
    code: CodeableConcept
    valueQuantity: Quantity
    valueCodeableConcept: CodeableConcept
    valueInteger: int
    valueBoolean: bool
    valueString: str


class Contained(TypedDict, total=False):
    id: Text
    code: CodeableConcept


class Reported(Component, total=False):
    status: Text
    subject: Reference
    encounter: Reference
    component: list[Component]
    effectiveDateTime: Time
    effectiveInstant: Time
    effectivePeriod: Period
    issued: Time


class Clinical(Reported, total=False):
    resourceType: Required[
        Literal[
            "Observation", "Condition", "Procedure", "MedicationRequest", "MedicationAdministration"
        ]
    ]
    verificationStatus: CodeableConcept
    doNotPerform: bool
    context: Reference
    medicationCodeableConcept: CodeableConcept
    medicationReference: Reference
    contained: list[Contained]
    recordedDate: Time
    onsetDateTime: Time
    onsetPeriod: Period
    performedDateTime: Time
    performedPeriod: Period
    authoredOn: Time


class Result(Reported, total=False):
    resourceType: Text


class Report(Reported, total=False):
    resourceType: Required[Literal["DiagnosticReport"]]
    contained: list[Result]


class Other(TypedDict):
    resourceType: Text


SHAPES = {
    "Patient": "Patient",
    "Encounter": "Encounter",
    "Organization": "Named",
    "Medication": "Named",
    "Bundle": "Bundle",
    "DiagnosticReport": "Report",
}
SHAPES |= dict.fromkeys(EVENTS, "Clinical")


def _shape(resource: Any) -> str:
    kind = resource.get("resourceType") if isinstance(resource, dict) else None
    return f"<{SHAPES.get(str(kind), 'Other')}>"


class Entry(TypedDict, total=False):
    fullUrl: Text
    resource: Annotated[
        Annotated[Patient, Tag("<Patient>")]
        | Annotated[Encounter, Tag("<Encounter>")]
        | Annotated[Named, Tag("<Named>")]
        | Annotated[Clinical, Tag("<Clinical>")]
        | Annotated[Report, Tag("<Report>")]
        | Annotated["Bundle", Tag("<Bundle>")]
        | Annotated[Other, Tag("<Other>")],
        Discriminator(_shape),
    ]


class Link(TypedDict, total=False):
    relation: Text


@with_config(ConfigDict(strict=True, str_strip_whitespace=True))
class Bundle(TypedDict, total=False):
    """One patient's Patient, Encounters, and clinical resources. No reference is followed outside it."""

    resourceType: Required[Literal["Bundle"]]
    link: list[Link]
    entry: list[Entry]


BUNDLE = TypeAdapter(Bundle)
