"""What marks the SQLite file that `serve --log` keeps, and how it is read."""

from pathlib import Path

from crossward.data.sql.sessions import SQLite, file_session

APPLICATION_ID = b"CWlg"  # at byte 68 of the header
SETTINGS = {"time_unit": "hours", "midnight": "exact"}


def is_service_log(path: Path) -> bool:
    if file_session(path) is not SQLite:
        return False
    with path.open("rb") as file:
        return file.read(72)[68:] == APPLICATION_ID
