"""Writing outputs whole or not at all, and never over a file that is not ours."""

import hashlib
import html
import json
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from crossward.errors import InputError

WORK = ".crossward"
CLUTTER = (".ds_store", "thumbs.db", "desktop.ini")


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def jsonable(value: Any) -> Any:
    """Plain containers and numbers, with an undefined figure as null."""
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def is_clutter(path: Path) -> bool:
    """Whether it is a file that macOS or Windows leaves in a folder unasked."""
    return path.name.lower() in CLUTTER or path.name.startswith("._")


def files_under(path: Path) -> list[Path]:
    """The file itself, or every file in the folder but for clutter."""
    inside = (p for p in path.rglob("*") if not is_clutter(p))
    return sorted(p for p in (path, *inside) if p.is_file() or p.is_symlink())


def require_ours(path: Path, is_ours: Callable[[Path], bool], writer: str) -> None:
    """Stops unless every file at or under `path` is as `writer` left it, and so may be replaced."""
    for file in files_under(path):
        if file.is_symlink() or not is_ours(file):
            raise InputError(
                f"{file} was not written by {writer}, or has been changed since, so it will not be "
                "replaced. Move it, or choose another --out."
            )


def private_file(path: Path) -> Path:
    """Creates an empty file that only its owner can read, to write patient data to."""
    path.touch(mode=0o600)
    return path


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A folder that only its owner can read, and that goes when the work is done."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        yield Path(scratch)


def scratch_beside(out: str | Path | None) -> AbstractContextManager[Path | None]:
    """For events that are too many to hold. With no output named, they go nowhere."""
    return nullcontext() if out is None else scratch_in(Path(out).resolve().parent)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write a file or folder to. It takes the target's place if all goes well."""
    with scratch_in(target.parent) as scratch:
        yield scratch / "new"
        _swap(scratch / "new", target, scratch / "old")


@contextmanager
def working_in(work: Path, out: Path) -> Iterator[None]:
    """Holds a private folder for one run at a time. If the run leaves nothing there, it goes again."""
    made = [folder for folder in (work, *work.parents) if not folder.exists()]
    work.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patient data
    # A copied folder may have lost its mode. Some network drives have no modes to set.
    with suppress(PermissionError):
        work.chmod(0o700)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is writing to {out}. Wait for it, or choose another --out."
        ) from None
    with lock:
        for leftover in list(work.rglob(".partial-*")):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            yield
        finally:
            if files_under(work) in ([], [work / "lock"]):
                shutil.rmtree(work, ignore_errors=True)
                for folder in made[1:]:
                    with suppress(OSError):
                        folder.rmdir()


def _swap(new: Path, target: Path, old: Path) -> None:
    if not target.is_dir():
        new.replace(target)
        return
    target.rename(old)
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise


class OutputFolder:
    """A folder that keeps the checksum of each file that a command wrote, and replaces only those."""

    def __init__(self, path: Path, names: Iterable[str], command: str) -> None:
        self.path, self.names, self.command = path, tuple(names), command
        self.work = path / WORK
        self._manifest = self.work / f"{command}.json"

    def require_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but --out needs a folder. Choose another.")
        written, writer = self._written(), f"`crossward {self.command}`"
        for path in (self.path / name for name in self.names):
            if written is None and files_under(path):
                raise InputError(
                    f"{self._manifest} is damaged, so nothing shows that {writer} wrote {path}, and "
                    "it will not be replaced. Move the earlier outputs, or choose another --out."
                )
            require_ours(path, lambda file: checksum(file) in (written or ()), writer)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.require_free()
        with working_in(self.work, self.path):
            yield

    @contextmanager
    def publish(self) -> Iterator[Path]:
        """A scratch folder. What is written there under `names` then moves into place."""
        with scratch_in(self.work) as scratch:
            new = scratch / "new"
            new.mkdir()
            yield new
            self.require_free()
            # Old checksums stay listed, so a stop between two moves leaves no file disowned.
            written = {*(self._written() or ()), *map(checksum, files_under(new))}
            with staged(self._manifest) as manifest:
                manifest.write_text(json.dumps(sorted(written)), encoding="utf-8")
            for name in self.names:
                if (new / name).exists():
                    _swap(new / name, self.path / name, scratch / name)
                elif (self.path / name).exists():  # from an earlier run, and now stale
                    (self.path / name).rename(scratch / name)

    def _written(self) -> set[str] | None:
        """The checksums in the manifest, or None if it is damaged."""
        if not self._manifest.exists():
            return set()
        try:
            return TypeAdapter(set[str]).validate_json(self._manifest.read_bytes())
        except (OSError, ValidationError):
            return None


def in_notebook(page: str) -> str:
    """In a frame of its own, so that its style does not spill into the notebook."""
    frame = '<iframe sandbox srcdoc="{}" style="width:100%;height:700px;border:0"></iframe>'
    return frame.format(html.escape(page))
