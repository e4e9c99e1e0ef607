"""From cells as people type them to ids, numbers, categories and labels."""

from collections.abc import Sequence

import polars as pl

from crossward.errors import InputError, quoted

# In a numeric variable these mean "no value". Among categories they are categories.
NO_NUMBER = (
    *("na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "none", "?", ".", "-", "--"),
    *("inf", "+inf", "-inf", "infinity", "-infinity"),
)
TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}

BOUND = r"^(?:[<>]=?|[≤≥])\s*"
_SPACED = r"^[-+]?\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d+)?$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _written_with(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+)"
    return rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?$"


def as_text(cells: pl.Series) -> pl.Series:
    """Whole numbers lose their `.0`, so a value is the same from CSV as from Parquet."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column {cells.name!r} holds {cells.dtype}. It needs numbers or text.")
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 3.6e9
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String).str.replace(r"^(-?\d+)\.0+$", "${1}")


def as_ids(cells: pl.Series, where: str) -> pl.Series:
    """Ids are text, kept exactly."""
    if cells.dtype.is_float():
        exact_below = 2.0**24 if cells.dtype == pl.Float32 else 2.0**53
        rounded, cells = cells.filter(cells.fill_nan(None).abs() >= exact_below), as_text(cells)
    else:
        cells = cells.cast(pl.String)
        if cells.str.contains(r"^-?\d+\.0$").all():  # how pandas saves integers that have blanks
            cells = cells.str.strip_suffix(".0")
        distinct = cells.unique().sort()
        rounded = distinct.filter(distinct.str.contains(r"^-?\d[.,]\d+[eE]\+\d+$"))
    if len(rounded):
        raise InputError(
            f"{where} has the id {rounded[0]}, which was rounded when it was saved as a number. "
            "Export ids as text."
        )
    return cells


def without_sentinels(cells: pl.Series, sentinels: Sequence[str]) -> pl.Series:
    if not sentinels:
        return cells
    listed = as_text(pl.Series(sentinels, dtype=pl.String)).str.to_lowercase().to_list()
    hit = as_text(cells).str.to_lowercase().str.replace(r"^(-?\d+),0+$", "${1}").is_in(listed)
    return pl.select(pl.when(~hit).then(cells).alias(cells.name)).to_series()


def read_values(cells: pl.Series, where: str, decimal: str | None = None) -> pl.DataFrame:
    """Each cell's `value` as a number, and its `category` unless it is a plain number.

    A bound such as `> 89` has both. Which of them counts depends on the rest of the variable.
    """
    if cells.dtype == pl.Float64 or cells.dtype.is_integer():
        number = pl.col("value").cast(pl.Float64)
        return cells.to_frame("value").select(
            pl.when(number.is_finite()).then(number), category=pl.lit(None, pl.String)
        )
    text = (cells if cells.dtype == pl.String else as_text(cells)).alias("text")
    if decimal == "," or text.str.contains(",", literal=True).any():
        return _read_each(as_text(text), where, decimal)
    # With no comma anywhere a plain number has one reading, and only the other cells need a look.
    value = text.cast(pl.Float64, strict=False)
    odd = (text.is_not_null() & ~value.is_finite().fill_null(False)).arg_true()
    read = _read_each(text.gather(odd), where, ".")
    category = pl.repeat(None, len(text), dtype=pl.String, eager=True)
    if len(odd):
        value, category = value.scatter(odd, read["value"]), category.scatter(odd, read["category"])
    return pl.DataFrame({"value": value, "category": category})


def _read_each(text: pl.Series, where: str, decimal: str | None) -> pl.DataFrame:
    bare = (
        pl.col("text")
        .str.replace(BOUND, "")
        .str.normalize("NFKC")
        .str.replace("−", "-")
        .str.replace(r"\s*%$", "")
    )
    # Only wide digits and spaces are meant here: 10² must not become 102.
    bare = pl.when(~pl.col("text").str.contains(r"\p{No}")).then(bare).otherwise(pl.lit(""))
    digits = pl.col("digits")
    distinct = (
        text.unique()
        .sort()
        .to_frame()
        .with_columns(
            digits=pl.when(bare.str.contains(_SPACED))
            .then(bare.str.replace_all(r"[\s'’]", ""))
            .otherwise(bare)
        )
        .with_columns(
            dot=digits.str.contains(_written_with(".", ",")),
            comma=digits.str.contains(_written_with(",", ".")),
            either=digits.str.contains(_EITHER),
        )
    )
    decimal = decimal or _decimal_mark(distinct, where)
    by_comma = pl.col("comma") & (~pl.col("dot") | (decimal == ","))
    number = (
        pl.when(by_comma)
        .then(digits.str.replace_all(".", "", literal=True).str.replace(",", "."))
        .when("dot")
        .then(digits.str.replace_all(",", ""))
        .cast(pl.Float64, strict=False)
    )
    plain = number.is_not_null() & ~pl.col("text").str.contains(BOUND)
    read = distinct.select(
        "text",
        value=pl.when(number.is_finite()).then(number),
        category=pl.when(~plain).then(pl.col("text").str.normalize("NFC").str.to_lowercase()),
    )
    return text.to_frame().join(read, on="text", how="left", maintain_order="left").drop("text")


def _decimal_mark(distinct: pl.DataFrame, where: str) -> str:
    """`1,234` and `1.234` can each be read two ways, so the column's other cells decide."""
    dots = (distinct["dot"] & ~distinct["comma"]).any()
    commas = (distinct["comma"] & ~distinct["dot"]).any()
    if dots != commas:
        return "." if dots else ","
    unsure = distinct.filter("either", pl.col("digits").str.contains(",") | commas)
    if unsure.height:
        raise InputError(
            f"{where} has {unsure['text'][0]!r}, where the mark could be for decimals or for "
            "thousands. Set data.decimal to '.' or ','."
        )
    return "."


def read_truth(cells: pl.Series, where: str) -> pl.Series:
    """0/1, true/false, yes/no or Y/N in any letter case. A blank stays null."""
    text = as_text(cells)
    spelling = text.str.to_lowercase().str.replace(r",0+$", "")
    truth = spelling.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    if len(others := text.filter(truth.is_null()).drop_nulls().unique().sort()):
        raise InputError(
            f"{where} has {quoted(others, 5)}, but must be 0/1, true/false, yes/no or Y/N. Use an "
            "expression such as `status = 'Expired'`, or list what means unknown in data.missing."
        )
    return truth
