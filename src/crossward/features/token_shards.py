"""Tokens that are larger than memory, as flat files that are mapped into it."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from crossward.networks.batch import Tokens

FIELDS = {
    "row": np.int64,
    "code": np.int64,
    "values": np.float32,
    "count": np.float32,
    "age": np.float32,
}


def write_tokens(parts: Iterable[Tokens], folder: Path) -> None:
    """The parts hold consecutive rows. Only one is in memory at a time."""
    folder.mkdir()
    rows = tokens = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in FIELDS}
        for part in parts:
            part = replace(part, row=part.row + rows)
            for name, file in files.items():
                file.write(getattr(part, name).contiguous().numpy().data)
            rows, tokens = rows + part.rows, tokens + len(part.row)
    (folder / "size.json").write_text(json.dumps([rows, tokens]), encoding="utf-8")


def map_tokens(folder: Path, summaries: int) -> Tokens:
    rows, tokens = json.loads((folder / "size.json").read_bytes())

    def mapped(name: str) -> torch.Tensor:
        shape = (tokens, summaries) if name == "values" else (tokens,)
        # An empty file cannot be mapped. Copy-on-write keeps the others safe from changes.
        array = (
            np.memmap(folder / name, FIELDS[name], "c", shape=shape)
            if tokens
            else np.zeros(shape, FIELDS[name])
        )
        return torch.from_numpy(array)

    return Tokens(
        rows, presence=torch.ones(1).expand(tokens), **{name: mapped(name) for name in FIELDS}
    )
