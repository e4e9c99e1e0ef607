"""How long one record takes: through `Model.score`, through the service, and by `predict` in a release.

    python benchmarks/live.py [--release FOLDER] [--model FOLDER]

`--release` is a checkout of version 0.1. Each version trains its own default model on the same
simulated hospitals, unless --model gives ours. The stay has 100 events.
"""

import argparse
import asyncio
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import crossward

EVENTS, CLIENTS = 100, 8


def median_ms(call: Callable[[], object], times: int) -> float:
    took = []
    for _ in range(times):
        began = time.perf_counter()
        call()
        took.append(time.perf_counter() - began)
    return 1000 * float(np.median(took))


def record_for(model: Any) -> dict[str, Any]:
    """Typical values of the model's own codes, over the hour before the prediction."""
    record, random = model.example_record(), np.random.default_rng(0)
    scales = [
        (c, q[len(q) // 2]) for c, (q, _) in model.scales.items() if not c.startswith("stay.")
    ]
    now = datetime.fromisoformat(record["at"])
    record["events"] = [
        {
            "time": (now - timedelta(minutes=int(random.integers(1, 60)))).isoformat(),
            "code": code,
            "value": round(value * random.uniform(0.99, 1), 2),
            "unit": model.schema.units.get(code),
        }
        for code, value in (scales[n] for n in random.integers(len(scales), size=EVENTS))
    ]
    return record


def predict_ms(model: Any, record: dict[str, Any]) -> float:
    def call() -> object:
        tables = (
            pl.DataFrame(own).with_columns(subject_id=1)
            for own in ([record["stay"]], record["events"])
        )
        return crossward.predict(model, crossward.study_from_frames(*tables))

    return median_ms(call, 50)


async def client(port: int, request: bytes, until: float, took: list[float]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (began := time.perf_counter()) < until:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        assert b'"status":"scored"' in body, body
        took.append(1000 * (time.perf_counter() - began))
    writer.close()


async def load(port: int, record: dict[str, Any], clients: int, seconds: float) -> list[float]:
    body, took = json.dumps(record).encode(), list[float]()
    request = (
        b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    )
    until = time.perf_counter() + seconds
    await asyncio.gather(*(client(port, request, until, took) for _ in range(clients)))
    return took


def resident_mb(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def serve(folder: Path, record: dict[str, Any], seconds: float, *words: str) -> None:
    command = [sys.executable, "-m", "crossward", "serve", str(folder), "--port", "0", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r":(\d+)\.", server.stderr.readline())[0])
            alone = asyncio.run(load(port, record, 1, seconds / 8))
            print(
                f"{' '.join(['serve', *words[:1]])}, one client: median {np.median(alone):.2f} ms"
            )
            if not words:
                asyncio.run(load(port, record, CLIENTS, seconds / 10))
                before = resident_mb(server.pid)
                took = asyncio.run(load(port, record, CLIENTS, seconds))
                print(
                    f"{CLIENTS} clients for {seconds:g} s: {len(took) / seconds:.0f} a second, median "
                    f"{np.median(took):.1f} ms, 99th percentile {np.quantile(took, 0.99):.1f} ms, "
                    f"memory {before:.1f} MB before and {resident_mb(server.pid):.1f} MB after"
                )
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--subjects", type=int, default=1500)
    parser.add_argument("--as-release", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    if folder := given.as_release:
        model = crossward.train(folder / "study.yaml")
        print(predict_ms(model, json.loads((folder / "record.json").read_text())))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not given.model:
            crossward.train(
                crossward.simulate(folder / "data", subjects=given.subjects), folder / "model"
            )
        model = crossward.Model.load(given.model or folder / "model")
        record = record_for(model)
        print(f"The model has {len(model.predictor.counted.members)} members.")
        print(f"score: {(ours := median_ms(lambda: model.score(record), 1000)):.2f} ms")
        print(f"predict: {predict_ms(model, record):.1f} ms")
        if given.release:
            (folder / "data" / "record.json").write_text(json.dumps(record))
            command = [sys.executable, __file__, "--as-release", folder / "data"]
            environment = os.environ | {"PYTHONPATH": str(given.release.resolve() / "src")}
            old = float(subprocess.check_output(command, env=environment))
            print(f"predict in the release: {old:.1f} ms, which is {old / ours:.1f} times as long")
        serve(model.folder, record, given.seconds)
        serve(model.folder, record, given.seconds, "--log", str(folder / "log"))


if __name__ == "__main__":
    main()
