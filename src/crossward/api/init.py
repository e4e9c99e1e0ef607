"""`crossward init`."""

from pathlib import Path

from crossward.errors import InputError
from crossward.exchange.draft import draft_study
from crossward.outputs import staged


def init(path: str | Path, out: str | Path = "study.yaml") -> Path:
    """Look at the data, and write a commented study file. An existing file is never replaced."""
    if (out := Path(out)).exists():
        raise InputError(f"{out} exists, so it will not be replaced. Choose another --out.")
    text = draft_study(Path(path).resolve(), out.resolve().parent)
    with staged(out) as new:
        new.write_text(text, encoding="utf-8")
    return out
