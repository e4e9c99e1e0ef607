"""The commands. Each is a thin call to the function of the same name."""

import logging
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

import crossward
from crossward.cli import printing
from crossward.machine import manage_memory_lazily

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, which hold patient data
)

StudyFile = Annotated[Path, typer.Argument(help="The study file (YAML).")]
ModelFolder = Annotated[Path, typer.Argument(help="A model folder.")]
OutFolder = Annotated[Path, typer.Option(help="The folder to write to.")]
NewModel = Annotated[Path, typer.Option(help="The new model folder to write.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda or mps.")]
Subjects = Annotated[int, typer.Option(help="Subjects at each hospital.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"crossward {version('crossward')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train clinical risk models, and test them at hospitals that they never saw."""


@app.command()
def demo(out: OutFolder, subjects: Subjects = 1500) -> None:
    """Simulate four hospitals and run the whole study, offline."""
    printing.print_results(crossward.demo(out, subjects=subjects), out)


@app.command()
def simulate(
    out: OutFolder,
    hospitals: Annotated[int, typer.Option(help="How many hospitals.")] = 4,
    subjects: Subjects = 1500,
    seed: Annotated[int, typer.Option(help="Draws the patients and the hospitals' habits.")] = 0,
    practice: Annotated[float, typer.Option(help="Multiplies the next four dials.")] = 1.0,
    measuring: Annotated[float, typer.Option(help="What is measured, and how often.")] = 1.0,
    ordering: Annotated[float, typer.Option(help="Ordering habits.")] = 1.0,
    offsets: Annotated[float, typer.Option(help="Device offsets.")] = 1.0,
    coding: Annotated[float, typer.Option(help="Coding habits.")] = 1.0,
    case_mix: Annotated[float, typer.Option(help="How old and how ill patients are.")] = 1.0,
    censoring: Annotated[
        float, typer.Option(help="How soon patients are lost to follow-up.")
    ] = 1.0,
    signal: Annotated[bool, typer.Option("--signal", help="Add an ECG to each stay.")] = False,
    image: Annotated[bool, typer.Option("--image", help="Add a chest image.")] = False,
    note: Annotated[bool, typer.Option("--note", help="Add a note.")] = False,
    synergy: Annotated[float, typer.Option(help="Risk that needs the signal and the image.")] = 0.0,
) -> None:
    """Write simulated hospitals and their study files. A dial at 0 makes them alike."""
    study = crossward.simulate(**locals())
    print(f"Study file: {study}")


@app.command()
def init(
    path: Annotated[
        Path | None,
        typer.Argument(help="A folder of exports, one table, or a DuckDB or SQLite file."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.yaml"),
    url_from: Annotated[
        str | None,
        typer.Option(help="The environment variable that holds a database server's URL."),
    ] = None,
    schema: Annotated[
        list[str] | None, typer.Option(help="The database's schemas, separated by commas.")
    ] = None,
) -> None:
    """Look at the data and write a commented study file."""
    study = crossward.init(path, out, url_from=url_from, schema=_listed(",".join(schema or ())))
    print(f"Study file: {study}. Settle each DECIDE in it, then run `check`.")


@app.command()
def check(study: StudyFile) -> None:
    """Audit the data and show the cohort. Trains nothing."""
    printing.print_check(crossward.check(study))


@app.command()
def run(
    study: StudyFile,
    out: OutFolder,
    methods: Annotated[
        str | None, typer.Option(help="Methods, separated by commas, or `paper`.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="How many times to repeat each fit.")] = None,
    device: Device = None,
    jobs: Annotated[
        int | None, typer.Option(help="How many fits to run at once. By default, one a core.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    threads: Annotated[int | None, typer.Option(help="Threads for each fit.")] = None,
) -> None:
    """Hold out each site in turn, compare the methods, and write the report and a model."""
    names = None if methods is None else methods.replace(",", " ").split()
    results = crossward.run(
        study,
        out,
        methods=names,
        seeds=seeds,
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        threads=threads,
    )
    printing.print_results(results, out)


@app.command()
def train(
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    method: Annotated[str | None, typer.Option(help="By default the one that `run` saves.")] = None,
    device: Device = None,
) -> None:
    """Fit one method on all sites."""
    printing.print_findings(
        crossward.train(study, out, method=method, device=device).about["audit"]
    )
    print(f"Model: {out}")


@app.command()
def predict(
    model: ModelFolder,
    study: StudyFile,
    out: Annotated[Path, typer.Option(help="The .csv or .parquet file to write.")],
    as_of: Annotated[
        str | None, typer.Option(help="The present: a timestamp, or a duration into each stay.")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add the embedding h.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Add the main contributions.")] = False,
    device: Device = None,
) -> None:
    """Give a risk to each stay in the study's data. Needs no task and no outcomes."""
    table = crossward.predict(
        model,
        study,
        out,
        as_of=as_of,
        embeddings=embeddings,
        explain=explain,
        device=device or "auto",
    )
    printing.print_statuses(table, out)


@app.command()
def serve(
    model: ModelFolder,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs CROSSWARD_TOKEN and TLS.")
    ] = "127.0.0.1",
    certificate: Annotated[Path | None, typer.Option(help="For TLS, as a PEM file.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A proxy supplies TLS.")
    ] = False,
    log: Annotated[
        Path | None, typer.Option(help="A private file that keeps what `monitor` needs.")
    ] = None,
    codes: Annotated[
        Path | None, typer.Option(help="A table of names for the codes in FHIR bundles.")
    ] = None,
    device: Device = None,
) -> None:
    """Score records and FHIR bundles over HTTP."""
    from crossward.serve.server import serve

    serve(
        model,
        host=host,
        port=port,
        certificate=certificate,
        key=key,
        behind_proxy=behind_proxy,
        log_file=log,
        codes=codes,
        device=device or "auto",
    )


@app.command()
def shift(model: ModelFolder, study: StudyFile, out: OutFolder) -> None:
    """Show how new data differ from the training data. Needs no outcomes."""
    printing.print_results(crossward.shift(model, study, out), out)


@app.command()
def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="A table with site, subject_id, label and risk.")
    ],
    out: OutFolder,
    study: Annotated[
        Path | None, typer.Option(help="A study file to take the labels from.")
    ] = None,
    subgroups: Annotated[str, typer.Option(help="Columns, separated by commas.")] = "",
    thresholds: Annotated[str, typer.Option(help="Risks that raise an alert, as in 0.1,0.2.")] = "",
    horizon: Annotated[str | None, typer.Option(help="By when the risks hold, as in 5y.")] = None,
    time_unit: Annotated[str | None, typer.Option(help="Of the column `time`, as in days.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if it is unclear.")] = None,
    silence: Annotated[
        str | None, typer.Option(help="No further alert for this long, as in 6h.")
    ] = None,
    budget: Annotated[float | None, typer.Option(help="Alerts for each patient-day.")] = None,
    utility: Annotated[
        bool, typer.Option("--utility", help="Add PhysioNet 2019's utility.")
    ] = False,
) -> None:
    """Judge anyone's predictions: discrimination, calibration, decisions and subgroups."""
    results = crossward.evaluate(
        predictions,
        out,
        study=study,
        subgroups=_listed(subgroups),
        thresholds=_listed(thresholds),
        horizon=horizon,
        time_unit=time_unit,
        decimal=decimal,
        silence=silence,
        budget=budget,
        utility=utility,
    )
    printing.print_results(results, out)


@app.command()
def recalibrate(
    model: ModelFolder,
    study: StudyFile,
    out: NewModel,
    slope: Annotated[
        bool, typer.Option("--slope", help="Fit a slope as well as an intercept.")
    ] = False,
    prevalence: Annotated[
        float | None, typer.Option(help="A known outcome rate, in place of outcomes.")
    ] = None,
) -> None:
    """Fit a model's risks to a new site, and write a new model."""
    new = crossward.recalibrate(model, study, out, slope=slope, prevalence=prevalence)
    printing.print_recalibration(new, out)


@app.command()
def adapt(
    model: ModelFolder,
    study: StudyFile,
    out: NewModel,
    updates: Annotated[
        str | None, typer.Option(help="Some of boost, fine_tune and local, separated by commas.")
    ] = None,
) -> None:
    """Update a model with a new site's own outcomes, as far as they support it."""
    new = crossward.adapt(model, study, out, updates=None if updates is None else _listed(updates))
    printing.print_recalibration(new, out)


@app.command()
def monitor(
    model: ModelFolder,
    study: StudyFile,
    out: OutFolder,
    by: Annotated[str, typer.Option(help="week, month or quarter.")] = "month",
    baseline: Annotated[
        int | None, typer.Option(help="How many first periods to compare with.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The risk that raises an alert.")] = None,
) -> None:
    """Chart one hospital's inputs, risks and outcomes over time, and say what changed."""
    results = crossward.monitor(model, study, out, by=by, baseline=baseline, threshold=threshold)
    printing.print_results(results, out)


@app.command()
def combine(
    results: Annotated[
        list[Path], typer.Argument(help="Each hospital's results.json from `evaluate`.")
    ],
    out: OutFolder,
    same_outcome: Annotated[
        bool, typer.Option("--same-outcome", help="The studies only name the outcome differently.")
    ] = False,
) -> None:
    """Make one validation report from hospitals that share only aggregates."""
    printing.print_results(crossward.combine(results, out, same_outcome=same_outcome), out)


@app.command()
def stress(model: ModelFolder, study: StudyFile, out: OutFolder) -> None:
    """Show what happens to the model if practice changes."""
    printing.print_results(crossward.stress(model, study, out), out)


@app.command()
def convert(
    study: StudyFile,
    out: OutFolder,
    predictions: Annotated[
        Path | None, typer.Option(help="A run's predictions.parquet, to write for meds-evaluation.")
    ] = None,
) -> None:
    """Write the study's data and labels as MEDS."""
    print(f"Study file: {crossward.convert(study, out, predictions=predictions)}")


def _listed(text: str) -> list[Any]:
    return [item.strip() for item in text.split(",") if item.strip()]


def main() -> None:
    """Status 2 is bad input, with one message. Status 1, with a traceback, is a fault of ours."""
    manage_memory_lazily()
    # As after Ctrl-C, working files that hold patient data are then removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    log = logging.getLogger("crossward")
    log.handlers = [handler := printing.StderrHandler()]
    log.setLevel(logging.DEBUG)
    try:
        app(prog_name="crossward")
    except crossward.InputError as error:
        log.error(error)
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        log.error(
            f"{place}{error.strerror or error}. Check the path, its permissions and free space."
        )
        sys.exit(2)
    finally:
        handler.end_bar()
