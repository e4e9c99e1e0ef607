"""A FHIR export: its resources, from bulk NDJSON or bundles, and the references between them."""

import calendar
import gzip
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import Field

from crossward.data.ledger import Account, Ledger
from crossward.data.settings import DataSettings
from crossward.errors import InputError
from crossward.outputs import is_clutter

Resource = dict[str, Any]
ENDINGS = (".ndjson", ".ndjson.gz", ".json")
LARGEST_BUNDLE = 2**30
_TYPED = re.compile(r"(^|/)(?P<kind>[A-Z][A-Za-z]+)(/[^/]+(/_history/[^/]+)?$|\?)")
NOT_REAL = ("entered-in-error", "cancelled", "planned", "not-done", "draft", "refuted")
KEPT = (
    "gender birthDate deceasedDateTime deceasedBoolean status class period subject "
    "serviceProvider partOf hospitalization priority name code"
).split()
# What cannot differ between two versions of one resource.
IDENTITY = {
    "Patient": ("gender", "birthDate"),
    "Encounter": ("subject", "serviceProvider", "period.start"),
    "Organization": ("name",),
    "Medication": ("code",),
}
OF_A_REPORT = ("subject", "encounter", "status", "effectiveDateTime", "effectivePeriod", "issued")
PARTIAL = re.compile(r"\d{4}(-(0[1-9]|1[0-2])(-\d\d)?)?")


class BundleData(DataSettings):
    """One bundle in memory."""

    format: Literal["fhir"] = "fhir"
    path: Path = Path("The bundle")
    bundle: Any = Field(exclude=True, repr=False)

    def resources(self, kinds: tuple[str, ...]) -> Iterator[tuple[Path, Resource]]:
        return ((self.path, r) for r in _unbundled(self.bundle) if r.get("resourceType") in kinds)


def fhir_files(path: Path) -> list[Path]:
    return [
        p
        for p in sorted([path, *path.rglob("*")])
        if p.name.lower().endswith(ENDINGS) and p.is_file() and not is_clutter(p)
    ]


def resources(files: list[Path], kinds: tuple[str, ...]) -> Iterator[tuple[Path, Resource]]:
    """One line at a time. Each gets `fullUrl` from its bundle, if it has one."""
    marks = [f'"{kind}"'.encode() for kind in kinds]
    for file in files:
        is_bundle, number = file.suffix.lower() == ".json", 0
        if is_bundle and file.stat().st_size > LARGEST_BUNDLE:
            raise InputError(
                f"{file} is over the limit of 1 GiB for a bundle. Export it as NDJSON."
            )
        try:
            with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as stream:
                for number, line in enumerate([stream.read()] if is_bundle else stream, start=1):  # noqa: B007
                    # A line that was cut short is parsed too, so that it is found.
                    if any(mark in line for mark in marks) or line.rstrip()[-1:] not in b"}":
                        found = _unbundled(json.loads(line, parse_float=str))
                        yield from ((file, r) for r in found if r.get("resourceType") in kinds)
        except (ValueError, EOFError, gzip.BadGzipFile) as error:
            raise InputError(
                f"{file}, line {number}, is not whole JSON ({error}). Export it again."
            ) from None


def _unbundled(resource: Any, url: str | None = None) -> Iterator[Resource]:
    if not isinstance(resource, dict):
        return
    if resource.get("resourceType") == "Bundle":
        for entry in resource.get("entry", []):
            yield from _unbundled(entry.get("resource"), entry.get("fullUrl"))
    else:
        yield resource | {"fullUrl": url}
        if resource.get("resourceType") == "DiagnosticReport":  # its results need not repeat these
            shared = {name: resource[name] for name in OF_A_REPORT if name in resource}
            for inner in resource.get("contained", []):
                if dig(inner, "resourceType") == "Observation":
                    timed = any(name.startswith("effective") for name in inner)
                    yield (
                        {
                            n: v
                            for n, v in shared.items()
                            if not (timed and n.startswith("effective"))
                        }
                        | inner
                        | {"fullUrl": None}
                    )


def dig(resource: Any, *path: str) -> Any:
    """The value at a path, taking the first item of any list on the way."""
    for name in path:
        resource = resource[0] if isinstance(resource, list) and resource else resource
        resource = resource.get(name) if isinstance(resource, dict) else None
    return resource[0] if isinstance(resource, list) and resource else resource


class References:
    """Resolves `Patient/1`, a full URL, `urn:uuid:…`, `Patient?identifier=…` and an identifier."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], str] = {}
        self._servers: dict[tuple[str, str], str] = {}

    def add(self, resource: Resource) -> str:
        kind, url = resource["resourceType"], resource["fullUrl"] or ""
        self._ids[kind, url] = own = str(resource.get("id") or url)
        if server := _server_of(url):
            self._servers[kind, own] = server
        for identifier in resource.get("identifier", []):
            for system in (f"{identifier.get('system', '')}|", ""):
                self._ids[kind, f"{kind}?identifier={system}{identifier.get('value')}"] = own
        return own

    def id_of(self, reference: Resource | None, kind: str) -> str | None:
        """None if it is to another kind of resource, or to the same id on another server."""
        if not (text := dig(reference, "reference")):
            if not (identifier := dig(reference, "identifier")):
                return None
            text = f"{kind}?identifier={identifier.get('system', '')}|{identifier.get('value')}"
        if found := self._ids.get((kind, unquote(text))):
            return found
        named = _TYPED.search(text)
        if (named["kind"] if named else dig(reference, "type") or kind) != kind:
            return None
        plain = text.partition("/_history")[0].rpartition("/")[2].rpartition("|")[2]
        server = _server_of(text)
        if server and self._servers.get((kind, plain), server) != server:
            return None
        return plain.removeprefix("urn:uuid:")


def _server_of(url: str) -> str | None:
    named = _TYPED.search(url) if url.startswith("http") else None
    return named and url[: named.start()].partition("//")[2]


class Export:
    """`known` has the patients, encounters, organisations and medications, which others refer to."""

    def __init__(self, data: DataSettings, ledger: Ledger) -> None:
        self.path, self.references = data.path, References()
        self.resources: Callable[[tuple[str, ...]], Iterator[tuple[Path, Resource]]] = (
            data.resources
            if isinstance(data, BundleData)
            else partial(resources, fhir_files(data.path))
        )
        self.known: dict[str, dict[str, Resource]] = {kind: {} for kind in IDENTITY}
        self._ledger = ledger
        for file, resource in self.resources(tuple(IDENTITY)):
            self._add(file, resource)
        # A time has its UTC offset, but a bare date has none. It takes that of the patient's first stay.
        self.offsets: dict[str | None, str] = {}
        starts = (
            (str(dig(encounter, "period", "start")), self.subject_of(encounter) or "")
            for encounter in self.known["Encounter"].values()
        )
        for start, subject in sorted(starts):
            if "T" in start and (offset := re.search(r"(Z|[-+]\d\d:\d\d)$", start)):
                self.offsets.setdefault(subject, offset[0])
        self.usual_offset = "".join(o for o, _ in Counter(self.offsets.values()).most_common(1))

    def account(self, kind: str) -> Account:
        name = f"{self.path} ({kind})"
        return self._ledger.accounts.get(name) or self._ledger.account(name)

    def subject_of(self, resource: Resource) -> str | None:
        """Its own, or else that of its Encounter."""
        if "subject" not in resource and (
            encounter := self.referred(resource.get("encounter"), "Encounter")
        ):
            resource = encounter
        return self.references.id_of(resource.get("subject"), "Patient")

    def referred(self, reference: Resource | None, kind: str) -> Resource:
        return self.known[kind].get(str(self.references.id_of(reference, kind)), {})

    def time(self, text: str | None, subject: str | None, *, earliest: bool = False) -> str | None:
        """A date, a month or a year stands for its last moment."""
        if not text or not PARTIAL.fullmatch(text):
            return text
        offset = self.offsets.get(subject, self.usual_offset)
        if earliest:
            day, clock = (text + "-01-01")[:10], "T00:00:00"
        else:
            month = text if len(text) > 4 else f"{text}-12"
            days = calendar.monthrange(int(month[:4]), int(month[5:7]))[1]
            day, clock = f"{month}-{days}"[:10], "T23:59:59.999999"
        return f"{day}{clock}{offset}" if offset else day

    def _add(self, file: Path, resource: Resource) -> None:
        """Of two versions the later is kept. Two different resources with one id are an error."""
        kind, own = resource["resourceType"], self.references.add(resource)
        account = self.account(kind)
        account.read += 1
        new = {name: resource[name] for name in KEPT if name in resource}
        new |= {
            "file": file,
            "server": _server_of(resource["fullUrl"] or ""),
            "updated": dig(resource, "meta", "lastUpdated"),
        }
        if (old := self.known[kind].setdefault(own, new)) is new:
            return
        account.left_out["Repeats another resource"] += 1
        differing = [
            name
            for name in ("server", *IDENTITY[kind])
            if None not in (pair := [dig(r, *name.split(".")) for r in (old, new)])
            and pair[0] != pair[1]
        ]
        same = all(old.get(name) == new.get(name) for name in KEPT)
        if differing or not (same or (old["updated"] and new["updated"])):
            raise InputError(
                f"{old['file']} and {file} have different resources called {kind}/{own}. An id is "
                "unique only on its own server. List each server's export as a source of its own, as "
                "in `data: [{format: fhir, path: north}, {format: fhir, path: south}]`."
            )
        if not same and new["updated"] > old["updated"]:
            self.known[kind][own] = new
