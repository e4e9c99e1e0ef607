import json
import socket
import threading
import traceback
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import crossward
from crossward.data.sql import sessions
from crossward.data.sql.table import STRAYS, SqlTable
from databases import (
    PASSWORD,
    PROGRAMS,
    VARIABLE,
    Database,
    odbc_at,
    running_postgresql,
    typed_tables,
    url_at,
)
from formats import write_format
from helpers import QUICK, cohort, cohort_of, invoke, records_of, rewrite, write_study

pytestmark = pytest.mark.xdist_group("postgresql")
SERVERS = {"postgresql": url_at, "odbc": odbc_at}
MORTALITY = {"kind": "mortality", "predict_at": "24h"}


def only_on(*kinds):
    return pytest.mark.parametrize("database", kinds, indirect=True)


@pytest.fixture(scope="module")
def port():
    if not PROGRAMS:
        pytest.skip("PostgreSQL is not installed")
    with running_postgresql() as own:
        yield own


@pytest.fixture(params=["sqlite", "duckdb", *SERVERS])
def database(request, tmp_path, monkeypatch):
    port = request.getfixturevalue("port") if (kind := request.param) in SERVERS else None
    if kind == "odbc" and not any(Path("/usr/lib").glob("*/odbc/psqlodbcw.so")):
        pytest.skip("PostgreSQL's ODBC driver is not installed")
    monkeypatch.setattr(
        sessions.ODBC, "greeting", "SELECT 1"
    )  # PostgreSQL stands in for SQL Server
    if port:
        monkeypatch.setenv(VARIABLE, SERVERS[kind](port))
    return Database(kind, tmp_path, port)


@pytest.fixture
def fetched(monkeypatch):
    """By table, all that left the database."""
    found, plain = {}, SqlTable.batches

    def batches(self, *given):
        for batch in plain(self, *given):
            found[self.name] = pl.concat(
                [found.get(self.name, batch.clear()), batch], how="vertical_relaxed"
            )
            yield batch

    monkeypatch.setattr(SqlTable, "batches", batches)
    return found


def moved(study, database, **data):
    """The same study, on the database."""
    keys = yaml.safe_load(rewrite(study, {"name": "here"}).read_text())
    keys["data"] = {k: v for k, v in keys["data"].items() if k != "path"} | database.data | data
    (own := study.with_name("on_database.yaml")).write_text(yaml.safe_dump(keys))
    return own


def on(database, tmp_path, data=None, **keys):
    return write_study(
        tmp_path,
        None,
        data=database.data | {"static": ["age"]} | (data or {}),
        **{"task": MORTALITY} | QUICK | keys,
    )


def assert_same_study(files, other):
    first, second = cohort_of(files), cohort_of(other)
    assert first.flow == second.flow
    assert_frame_equal(first.examples.events, second.examples.events)
    assert_frame_equal(first.examples.rows, second.examples.rows)
    for account in crossward.check(other).ledger.values():
        assert account.read == account.used + account.left_out.total()
    model = crossward.train(files, method="logistic")
    assert_frame_equal(*(crossward.predict(model, own) for own in (files, other)), check_exact=True)


@pytest.mark.parametrize("format_", ["tables", "wide", "omop", "mimic4", "eicu"])
def test_a_database_gives_the_cohort_and_the_risks_of_its_files(format_, database, tmp_path):
    files = write_format(format_, *cohort(120), tmp_path)
    wide = {"events": {"file": "events", "wide": "*"}} if format_ == "wide" else {}
    assert_same_study(files, moved(files, database.load(typed_tables(tmp_path)), **wide))


@pytest.mark.slow
@only_on("duckdb", "postgresql")
def test_the_omop_demo(database, public_data, tmp_path):
    folder = public_data("mimic4_demo_omop")
    data = {"format": "omop", "path": str(folder), "static": ["age", "sex"]}
    files = write_study(tmp_path, None, data=data, task=MORTALITY, hold_out="none", **QUICK)
    assert_same_study(files, moved(files, database.load(typed_tables(folder))))


@pytest.mark.parametrize("format_", ["tables", "omop"])
def test_init_drafts_a_study_that_passes_check(format_, database, tmp_path):
    write_format(format_, *cohort(120), tmp_path)
    database.load(typed_tables(tmp_path))
    where = (
        ["--url-from", VARIABLE, "--schema", database.schema]
        if database.port
        else [str(database.path)]
    )
    invoke("init", *where, "--out", str(out := tmp_path / "drafted.yaml"))
    assert f"format: {format_}" in out.read_text()
    assert crossward.check(out).sites["rows"].sum() == 120


def test_only_the_needed_columns_and_rows_are_fetched(database, tmp_path, fetched):
    stays, events = (
        table.with_columns(pl.col("subject_id").str.slice(1).cast(int)) for table in cohort(150)
    )
    stays = stays.head(100).with_columns(surname=pl.lit("Smith"), age_unit=pl.lit("years"))
    events = events.with_columns(
        pl.col("code").replace("marker", "o'marker"), comment=pl.lit("private")
    )
    study = on(
        database.load({"stays": stays, "events": events}), tmp_path, {"only": ["LACTATE", "o'm*"]}
    )
    (account,) = (
        own for name, own in crossward.check(study).ledger.items() if name.endswith("events")
    )
    assert (account.read, account.used) == (1800, 600)
    assert account.left_out == {"Not in data.only": 900, "Belongs to no stay": 300}
    assert fetched["events"].shape == (900 if database.kind == "sqlite" else 600 + STRAYS, 4)
    assert {*stays.columns} - {*fetched["stays"].columns} == {"surname", "sex"}


@pytest.mark.parametrize("format_", ["omop", "mimic4", "eicu"])
def test_only_keeps_the_same_rows_as_in_files(format_, database, tmp_path, fetched):
    stays, events = cohort(120)
    files = rewrite(
        write_format(format_, stays.head(100), events, tmp_path),
        {"only": ["lactate", *["MEASUREMENT//m*"] * (format_ == "omop")]},
    )
    assert_same_study(files, moved(files, database.load(typed_tables(tmp_path))))
    assert (
        max(table.height for table in fetched.values()) <= 3 * events.height / 2
    )  # over three readings


def test_queries_and_odd_names(database, tmp_path):
    stays, events = cohort(120)
    odd = 'age"; DROP TABLE x; --'
    database.load({"Ward stays": stays.drop("died").rename({"age": odd}), "labs": events})
    stays.select("subject_id", "died").write_csv(tmp_path / "outcomes.csv")
    labs = f"{database.schema}.labs" if database.port else "labs"
    data = {
        "stays": "ward STAYS",
        "static": [odd],
        "events": {"query": f"SELECT * FROM {labs} WHERE code <> 'marker' -- not this one"},
        "join": {"file": "outcomes.csv", "by": "subject_id"},
    }
    study = on(database, tmp_path, data)
    assert cohort_of(study).examples.events["code"].n_unique() == 4
    assert "SELECT" not in json.dumps(crossward.load_study(study).shareable())


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM {} RETURNING *", "SELECT 1) AS a; DELETE FROM {}; SELECT * FROM (SELECT 1"],
)
def test_a_query_changes_nothing(query, database, tmp_path):
    stays, events = cohort(120)
    database.load({"stays": stays, "events": events})
    table = f"{database.schema}.events" if database.port else "events"
    with pytest.raises(crossward.InputError):
        crossward.check(on(database, tmp_path, {"events": {"query": query.format(table)}}))
    assert records_of(on(database, tmp_path)).events.height == events.height


@only_on("duckdb", "postgresql")
def test_types_are_exact(database, tmp_path):
    database.run(
        'CREATE TABLE stays (subject_id numeric(20), stay_id uuid, start timestamptz, "end" timestamp, dose real, '
        "cost numeric(9, 2), waited interval, ward char(6), flag boolean)",
        "INSERT INTO stays VALUES (12345678901234567891, '8b9cd067-ea27-4969-955c-4aba540660ac', '2024-03-01 10:00+02', "
        "'infinity', 0.1, 1234.56, '1 day 90 minutes', 'ICU', true)",
    )
    records = records_of(
        on(database, tmp_path, {"static": ["dose", "cost", "waited", "ward", "flag"]})
    )
    assert records.stays.select("subject_id", "stay_id", "start", "end").row(0) == (
        "12345678901234567891",
        "8b9cd067-ea27-4969-955c-4aba540660ac",
        datetime(2024, 3, 1, 8),
        None,
    )
    values = [records.columns.values(name, "").row(0) for name in records.data.static]
    assert values == [(0.1, None), (1234.56, None), (25.5, None), (None, "icu"), (None, "true")]


@only_on("sqlite")
def test_a_column_of_mixed_types_loses_no_digit(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "FETCH_ROWS", 2)
    database.run(
        "CREATE TABLE stays (subject_id, age)",
        f"INSERT INTO stays VALUES ({2**62 + 1}, 1), (2, 0.123456789012345), (3.5, '> 89'), (4, 7)",
    )
    records = records_of(on(database, tmp_path))
    assert records.stays["subject_id"][0] == str(2**62 + 1)
    assert records.columns.values("age", "")["value"].to_list() == [1, 0.123456789012345, 89, 7]


@only_on("duckdb", "postgresql")
def test_midnight_is_on_the_hospitals_clock(database, tmp_path):
    database.run(
        "CREATE TABLE stays AS SELECT 1 AS subject_id, 50 AS age, timestamptz '2024-01-01 08:00-05' AS start",
        "CREATE TABLE events AS SELECT 1 AS subject_id, 'x' AS code, timestamptz '2024-01-02 00:00-05' AS time",
    )
    study = on(database, tmp_path, {"timezone": "America/New_York", "midnight": "unknown"})
    assert records_of(study).events["time"].item() == datetime(2024, 1, 3, 5) - timedelta(
        microseconds=1
    )


def relay(listener, port, most):
    """Passes connections on to the server, and cuts each one after that many bytes of its replies."""

    def copy(source, target, left):
        with suppress(OSError), source:
            while (left := left - len(part := source.recv(2**14))) > 0 and part:
                target.sendall(part)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for given in ((client, server, 2**40), (server, client, most)):
                threading.Thread(target=copy, args=given, daemon=True).start()


@only_on(*SERVERS)
def test_a_connection_that_drops_is_an_error(database, tmp_path, monkeypatch):
    stays, events = cohort(120)
    database.load({"stays": stays, "events": pl.concat([events] * 200)})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(
            target=relay, args=(listener, database.port, 12_000_000), daemon=True
        ).start()
        monkeypatch.setenv(VARIABLE, SERVERS[database.kind](listener.getsockname()[1]))
        with pytest.raises(crossward.InputError, match="events could not be read"):
            crossward.check(on(database, tmp_path))


@only_on(*SERVERS)
def test_the_url_appears_nowhere(database, tmp_path, monkeypatch, caplog):
    stays, events = cohort(120)
    study, url = (
        on(
            database.load({"stays": stays, "events": events}),
            tmp_path,
            methods=["logistic"],
            hold_out="none",
        ),
        SERVERS[database.kind](database.port),
    )
    caplog.set_level("DEBUG", "crossward")
    crossward.run(study, tmp_path / "out")
    said = [
        caplog.text,
        *(
            file.read_text(errors="ignore")
            for file in (tmp_path / "out").rglob("*.*")
            if file.suffix in (".json", ".html")
        ),
    ]
    faults = {
        "refused the login": (PASSWORD, PASSWORD + "x"),
        "did not answer": (str(database.port), "1"),
    }
    for message, change in faults.items():
        monkeypatch.setenv(VARIABLE, url.replace(*change))
        with pytest.raises(crossward.InputError, match=message) as error:
            crossward.check(study)
        said += traceback.format_exception_only(error.value)
    for data in ({"path": url}, {"database": url}, {"database": {"url_from": url}}):
        with pytest.raises(crossward.InputError, match="environment variable") as error:
            crossward.check(write_study(tmp_path, None, data=data))
        said.append(str(error.value))
    assert not [
        text[:200]
        for text in said
        if any(part in text for part in (PASSWORD, "analyst", "127.0.0.1"))
    ]


@only_on("postgresql")
def test_a_materialised_view_is_a_table_and_a_wrong_name_gets_the_nearest(database, tmp_path):
    stays, events = cohort(120)
    database.load({"stays": stays, "raw": events}).run(
        "CREATE MATERIALIZED VIEW events AS SELECT * FROM raw"
    )
    assert records_of(on(database, tmp_path)).events.height == events.height
    with pytest.raises(crossward.InputError, match="no table 'stay'. The nearest are: 'stays'"):
        crossward.check(on(database, tmp_path, {"stays": "stay"}))


def numbered_cohort(n=200):
    stays, events = (
        table.with_columns(pl.col("subject_id").str.slice(1).cast(int)) for table in cohort(n)
    )
    return stays.with_columns(pl.col("stay_id").cast(int)), events


@only_on("duckdb", *SERVERS)
def test_a_sample_of_stays_or_a_derived_id_keeps_all_its_events(database, tmp_path):
    stays, events = numbered_cohort()
    database.load(
        {
            "stays": stays,
            "events": events,
            "old": stays.with_columns(master="subject_id", subject_id=-pl.col("subject_id")),
        }
    )
    table = f"{database.schema}.stays" if database.port else "stays"
    sampled = {"stays": {"query": f"SELECT * FROM {table} ORDER BY random() LIMIT 40; -- a few"}}
    assert records_of(on(database, tmp_path, sampled)).events.height == 40 * 12
    merged = {"stays": "old", "derive": {"subject_id": "master"}}
    assert records_of(on(database, tmp_path, merged)).events.height == events.height


@only_on("duckdb", *SERVERS)
@pytest.mark.parametrize(
    ("wrong", "code", "said"),
    [
        (None, "marker", "is blank"),
        (pl.col("subject_id") + 7000, "marker", "a stay's id"),
        (pl.col("subject_id") + 900, None, "No row"),
    ],
)
def test_ids_that_stop_files_stop_a_database(wrong, code, said, database, tmp_path):
    stays, events = numbered_cohort()
    events = events.with_columns(
        subject_id=pl.when(code is None or pl.col("code") == code)
        .then(wrong)
        .otherwise("subject_id")
    )
    task = {"kind": "deterioration", "events": ["marker"], "predict_at": "0h", "horizon": "2d"}
    with pytest.raises(crossward.InputError, match=said):
        crossward.check(on(database.load({"stays": stays, "events": events}), tmp_path, task=task))


@only_on("duckdb", *SERVERS)
def test_a_whole_number_in_a_decimal_column_is_that_id(database, tmp_path):
    stays, events = numbered_cohort()
    database.load({"stays": stays, "events": events}).run(
        "ALTER TABLE stays ALTER subject_id TYPE numeric(12, 2)"
    )
    assert records_of(on(database, tmp_path)).events.height == events.height


def test_odbc_is_for_sql_server_alone(port, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, odbc_at(port))
    with pytest.raises(crossward.InputError, match="Only SQL Server|not installed"):
        crossward.check(on(Database("odbc", tmp_path, port), tmp_path))
