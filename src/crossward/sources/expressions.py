"""SQL expressions, with guards against the ways that they go silently wrong."""

import json
import re
from collections.abc import Iterator

import polars as pl

from crossward.errors import InputError

HINT = (
    'Put text in single quotes, and a name with spaces or a keyword such as "end" in double quotes.'
    " Write times as DATE '2024-03-01' or INTERVAL '48 hours'."
)


def parse(sql: str, key: str) -> pl.Expr:
    try:
        expression = pl.sql_expr(sql)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{key}: `{sql}` is not a SQL expression ({cause}). {HINT}") from None
    for node in _nodes(expression):
        if _kind(node) == "Alias":  # SQL reads a stray last word as a name for the result
            raise InputError(f"{key}: `{sql}` has a stray word at its end. {HINT}")
        if _kind(node) in ("Agg", "Over", "Window", "Len"):
            raise InputError(
                f"{key}: `{sql}` depends on other stays, so one patient's risk would change with "
                "the rest of the file. Use only the stay's own columns."
            )
    return expression


def evaluate(expression: pl.Expr, table: pl.DataFrame, sql: str, key: str) -> pl.Series:
    """The expression's value in each row. It is null where a CASE had to decide on a null."""
    for node in _nodes(expression):
        if _kind(node) == "BinaryExpr":
            types = [table.head(0).select(side).dtypes[0] for side in node.meta.pop()]
            compares = table.head(0).select(node).dtypes[0] == pl.Boolean
            if (
                compares
                and any(t.is_temporal() for t in types)
                and any(t.is_numeric() for t in types)
            ):
                raise InputError(
                    f"{key}: `{sql}` compares a time or a duration with a bare number, which has "
                    "no unit. Write it as in \"end\" - start >= INTERVAL '48 hours'."
                )
    # Some functions, such as split_part, are built from a CASE that already handles its nulls.
    if re.search(r"\b(case|iif|if)\b", sql, flags=re.IGNORECASE):
        expression = pl.when(~_decided_on_null(expression)).then(expression)
    result = table.with_columns(expression.alias("result")).get_column("result")
    if result.dtype.is_float():  # NaN, from 0 / 0, would compare as larger than any number
        result = result.set(~result.is_finite().fill_null(True), None)
    return result


def _decided_on_null(node: pl.Expr) -> pl.Expr:
    children = node.meta.pop()
    if _kind(node) != "Ternary":
        return pl.any_horizontal(pl.lit(False), *map(_decided_on_null, children))
    condition, otherwise, then = children
    branch = pl.when(condition).then(_decided_on_null(then)).otherwise(_decided_on_null(otherwise))
    return condition.is_null() | _decided_on_null(condition) | branch


def _nodes(expression: pl.Expr) -> Iterator[pl.Expr]:
    yield expression
    for child in expression.meta.pop():
        yield from _nodes(child)


def _kind(node: pl.Expr) -> str:
    tree = json.loads(node.meta.serialize(format="json"))
    return tree if isinstance(tree, str) else next(iter(tree))
