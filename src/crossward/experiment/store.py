"""Finished fits, kept so that an interrupted run resumes."""

import hashlib
import json
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from crossward.outputs import staged

LIBRARIES = ("crossward", "torch", "lightgbm", "scikit-learn", "polars", "numpy", "scipy")


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


class Store:
    """An entry is found by everything that went into it, so nothing stale can be reused."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._versions = versions()
        self.folder = folder / fingerprint[:32]

    def path(self, **key: Any) -> Path:
        described = json.dumps([key, self._versions], sort_keys=True)
        return self.folder / hashlib.sha256(described.encode()).hexdigest()[:32]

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
