"""Libraries that only some studies need."""

import importlib
from typing import Any

from crossward.errors import InputError


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This study needs {error.name}, which is not installed. In crossward's folder, run "
            f'`pip install ".[{extra}]"`.'
        ) from None
