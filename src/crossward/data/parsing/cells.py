"""From cells as people type them to numbers, categories and labels."""

from collections.abc import Mapping, Sequence

import polars as pl

from crossward.errors import AmbiguousInput, InputError, quoted

# What exports write for an empty cell. Only among categories can these mean anything else.
BLANKS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n", "\0")
NULLS = ["NULL", "\\N", "\0"]  # blanks even among categories
# In a numeric variable these mean "no value". Among categories they are categories.
NO_NUMBER = (
    *(*BLANKS, "none", "?", ".", "-", "--"),
    *("inf", "+inf", "-inf", "infinity", "-infinity"),
)
TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
AS_DIGITS = {word: str(int(truth)) for word, truth in TRUTH.items() if not word.isdigit()}
SEX_COLUMNS = ("sex", "gender")
SEXES = {
    **dict.fromkeys(("m", "male", "man"), "m"),
    **dict.fromkeys(("f", "female", "woman"), "f"),
}

ROWS_FOR_MARKS = 5000
BOUND = r"^(?:[<>]=?|[≤≥])\s*"
# A laboratory's mark for high, low or normal, as in `4.2 H`.
_FLAG = r"(?i)(\d)\s*(?:[(\[]?(?:hh?|ll?|n|hi|lo|high|low)[)\]]?|[*!↑↓])[*!↑↓]*$"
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


def without_blanks(text: pl.Series) -> pl.Series:
    """For ids, sites and units, where `NULL` and `NA` cannot be categories."""
    short = text.filter(text.str.len_bytes() <= max(map(len, BLANKS))).unique()
    blanks = short.filter(short.str.to_lowercase().is_in(BLANKS))
    return text.set(text.is_in(blanks.implode()).fill_null(False), None) if len(blanks) else text


def without_sentinels(cells: pl.Series, sentinels: Sequence[str]) -> pl.Series:
    if not sentinels:
        return cells
    listed = as_text(pl.Series(sentinels, dtype=pl.String)).str.to_lowercase().to_list()
    hit = as_text(cells).str.to_lowercase().str.replace(r"^(-?\d+),0+$", "${1}").is_in(listed)
    return pl.select(pl.when(~hit).then(cells).alias(cells.name)).to_series()


def with_levels(cells: pl.Series, levels: Mapping[str, str]) -> pl.Series:
    """The cells, with those that `levels` lists in any letter case written as it says."""
    if not levels:
        return cells
    text, lower = as_text(cells), {old.lower(): new for old, new in levels.items()}
    new = text.str.to_lowercase().replace_strict(lower, default=None, return_dtype=pl.String)
    return new.fill_null(text)


def read_units(cells: pl.Series, names: Mapping[str, str]) -> pl.Series:
    return with_levels(without_blanks(as_text(cells)), names)


def read_values(cells: pl.Series, where: str, decimal: str | None = None) -> pl.DataFrame:
    """Each cell's `value` as a number, and its `category` unless it is a plain number.

    A bound such as `> 89` has both, as has `4.2 H`. The variable's kind decides which counts.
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
        .str.replace(_FLAG, "${1}")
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
    plain = number.is_not_null() & ~pl.col("text").str.contains(f"{BOUND}|{_FLAG}")
    read = distinct.select(
        "text",
        value=pl.when(number.is_finite()).then(number),
        category=pl.when(~plain).then(pl.col("text").str.normalize("NFC").str.to_lowercase()),
    )
    return text.to_frame().join(read, on="text", how="left", maintain_order="left").drop("text")


def _decimal_mark(distinct: pl.DataFrame, where: str) -> str:
    """The column's other cells may settle `1,234`. They never turn 1.234 into a thousand."""
    dots = (distinct["dot"] & ~distinct["comma"]).any()
    commas = (distinct["comma"] & ~distinct["dot"]).any()
    has_comma = pl.col("digits").str.contains(",")
    unsure = distinct.filter("either", pl.when(has_comma).then(dots == commas).otherwise(commas))
    if unsure.height:
        raise AmbiguousInput(
            f"{where} has {unsure['text'][0]!r}, where the mark could be for decimals or for "
            "thousands. Set data.decimal to '.' or ','.",
            "decimal",
        )
    return "," if commas and not dots else "."


def require_clear_dots(table: pl.DataFrame, where: str) -> None:
    """Stops at a column of such as `950` and `1.096`, where another has decimal commas."""
    text = table.head(ROWS_FOR_MARKS).select(pl.col(pl.String))
    dotted, grouped = r"^[-+]?\d*\.\d+$", r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
    unsure = [
        cells.filter(is_grouped)
        for cells in text
        if (is_grouped := cells.str.contains(grouped)).any()
        and is_grouped.sum() == cells.str.contains(dotted).sum()
    ]
    if unsure and any(
        3 * cells.str.contains(r"^[-+]?\d+,(\d\d?|\d{4,})$").sum() > cells.count() for cells in text
    ):
        raise AmbiguousInput(
            f"{where}, column {unsure[0].name!r}, has {unsure[0][0]!r}, but other columns have decimal "
            "commas, so the dot could be for thousands. Set data.decimal to '.' or ','.",
            "decimal",
        )


def as_truth(text: pl.Series) -> pl.Series:
    """Null where the cell is no spelling of true or false."""
    spelling = text.str.to_lowercase().str.replace(r",0+$", "")
    return spelling.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)


def read_truth(cells: pl.Series, where: str) -> pl.Series:
    """0/1, true/false, yes/no or Y/N in any letter case. A blank stays null."""
    text = as_text(cells)
    truth = as_truth(text)
    if len(others := text.filter(truth.is_null()).drop_nulls().unique().sort()):
        raise InputError(
            f"{where} has {quoted(others, 5)}, but must be 0/1, true/false, yes/no or Y/N. Use an "
            "expression such as `status = 'Expired'`, or list what means unknown in data.missing."
        )
    return truth
