"""Finished work, kept so that an interrupted run resumes and no fit is made twice."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from crossward.outputs import staged

LIBRARIES = ("crossward", "torch", "lightgbm", "scikit-learn", "polars", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class Store:
    """An entry is found by everything that went into it, so nothing stale can be reused.

    `folder` is for one cohort. `shared` is what else every entry depends on.
    """

    folder: Path
    shared: dict[str, Any]

    def path(self, **key: Any) -> Path:
        described = json.dumps([key, self.shared], sort_keys=True)
        return self.folder / hashlib.sha256(described.encode()).hexdigest()[:32]

    @contextmanager
    def claim(self, path: Path) -> Iterator[None]:
        """Waits for any other process that is making the entry. A process that dies lets go."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            yield

    @staticmethod
    def read(path: Path) -> Any:
        """The entry, or None if it is absent or damaged."""
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    @staticmethod
    def write(path: Path, entry: Any) -> None:
        with staged(path) as new:
            new.write_text(json.dumps(entry), encoding="utf-8")

    def forget_other_data(self) -> None:
        for other in self.folder.parent.iterdir():
            if other != self.folder:
                shutil.rmtree(other)
