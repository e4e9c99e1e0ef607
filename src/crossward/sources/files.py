"""Reading one table from a file, as people save it."""

import csv
import io
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

import charset_normalizer
import polars as pl
import pyarrow as pa
import pyarrow.csv

from crossward.errors import InputError, quoted, suggest

EXTENSIONS = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel writes
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
# A text table is held in memory whole.
LARGEST_TEXT_BYTES = 2**32


def header_key(name: str) -> str:
    """Column names match whatever their letter case, and with spaces for underscores."""
    return "_".join(name.casefold().split())


def find_column(names: Iterable[str], wanted: str) -> str | None:
    return next((name for name in names if header_key(name) == header_key(wanted)), None)


def find_table(folder: Path, name: str) -> Path | None:
    """The file `name` with any known extension, in any letter case."""
    wanted = [name + extension for extension in EXTENSIONS]
    found = sorted(path for path in folder.iterdir() if path.name.lower() in wanted)
    if len(found) > 1:
        raise InputError(
            f"{folder} has more than one {name} table: {quoted(path.name for path in found)}. "
            f"Name the one to use in data.{name}."
        )
    return found[0] if found else None


def read_table(path: Path, *keys: str) -> pl.DataFrame:
    """A text table's cells come as trimmed text, and blanks as null. Any of `keys` finds its header."""
    try:
        if path.suffix.lower() == ".parquet":
            table = pl.read_parquet(path, glob=False)
        else:
            table = _read_text(path, keys)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Paths are relative to the study file.") from None
    except (OSError, pl.exceptions.PolarsError, pa.ArrowInvalid, csv.Error) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} cannot be read ({cause}). Export it again.") from None
    _require_distinct(path, table.columns)
    table = table.with_columns(pl.col(pl.Categorical, pl.Enum, pl.Null).cast(pl.String))
    table = table.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    table = table.filter(~pl.all_horizontal(pl.all().is_null()))
    if table.is_empty():
        raise InputError(f"{path} has no rows. Export it again.")
    return table


def map_columns(
    table: pl.DataFrame,
    where: str,
    mapping: Mapping[str, str],
    ours: Iterable[str],
    needed: Container[str],
) -> dict[str, str]:
    """The table's own name for each of our columns that it has. A `needed` mapping must match."""
    found = {}
    for name in ours:
        theirs = find_column(table.columns, mapping.get(name, name))
        if theirs := theirs or find_column(table.columns, name):
            found[name] = theirs
        elif name in mapping and name in needed:
            raise InputError(
                f"{where} has no column {mapping[name]!r}, which `columns` gives for {name}. "
                f"{suggest(mapping[name], table.columns)}"
            )
    return found


def require_columns(found: Iterable[str], table: pl.DataFrame, where: str, *needed: str) -> None:
    for name in needed:
        if name not in found:
            raise InputError(
                f"{where} has no column {name!r}. Name yours in data.columns, as in "
                f"`columns: {{{name}: your_name}}`. {suggest(name, table.columns)}"
            )


def _read_text(path: Path, keys: tuple[str, ...]) -> pl.DataFrame:
    if path.stat().st_size > LARGEST_TEXT_BYTES or len(raw := _bytes(path)) > LARGEST_TEXT_BYTES:
        raise InputError(f"{path} is over the limit of 4 GiB of text. Save it as Parquet.")
    text = charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS).best()
    if text is None:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8, or as Parquet.")
    lines = io.StringIO(str(text), newline=None)
    skipped, separator, header = _find_header(path, lines, keys)
    names = [name.strip() or f"unnamed_{number}" for number, name in enumerate(header)]
    _require_distinct(path, names)
    ragged = []

    def on_ragged_row(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f" {separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pa.csv.read_csv(
            pa.BufferReader((lines.read() + "\n").encode()),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise InputError(
            f"{path}, near line {skipped + 1 + ragged[0].number}: the row has "
            f"{ragged[0].actual_columns} cells and the header has {len(names)}. The file may be cut "
            "short, or a cell may need quotes. Mend that row or export the file again."
        ) from None
    frame = pl.DataFrame(table)
    # Files that were joined end to end repeat their header.
    repeated = [pl.nth(number) == name for number, name in enumerate(header)]
    return frame.filter(~pl.all_horizontal(repeated))


def _bytes(path: Path) -> bytes:
    with pa.input_stream(path) as stream:  # decompresses by the extension
        return b"".join(
            chunk
            for chunk, _ in zip(iter(lambda: stream.read(2**26), b""), range(65), strict=False)
        )


def _find_header(
    path: Path, lines: io.StringIO, keys: tuple[str, ...]
) -> tuple[int, str, list[str]]:
    """The first line that names a key column. That settles the separator and skips any title."""

    def fit(cells: list[str]) -> tuple[bool, int]:
        return any(find_column(cells, key) for key in keys), len(cells)

    seen: list[str] = []
    for skipped, line in zip(range(HEADER_WITHIN_LINES), lines, strict=False):
        splits = [
            (next(csv.reader([line], delimiter=s, skipinitialspace=True)), s) for s in SEPARATORS
        ]
        cells, separator = max(splits, key=lambda split: fit(split[0]))
        if fit(cells)[0]:
            return skipped, separator, cells
        seen = max(seen, cells, key=len)
    if not seen:
        raise InputError(f"{path} is empty. Export it again.")
    raise InputError(
        f"{path} has no header with the column {keys[0]!r}. Name yours in data.columns, as in "
        f"`columns: {{subject_id: your_name}}`. {suggest(keys[0], seen)}"
    )


def _require_distinct(path: Path, names: list[str]) -> None:
    keys = pl.Series([header_key(name) for name in names], dtype=pl.String)
    if len(repeated := keys.filter(keys.is_duplicated())):
        raise InputError(f"{path} has two columns called {repeated[0]!r}. Rename one.")
