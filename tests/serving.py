"""`crossward serve`, as a process on loopback."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def serving(*words, said=None, **environment):
    """Gives its address. Once it has stopped, `said` has all that it printed."""
    command = [sys.executable, "-m", "crossward", "serve", *map(str, words)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **options) as process:
        try:
            first = process.stdout.readline()
            address = re.search(r"https?://[\d.]+:\d+", first)
            assert address, first
            yield address[0]
        finally:
            process.terminate()
            (said if said is not None else []).append(first + process.stdout.read())
