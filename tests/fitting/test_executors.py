"""Real processes, on loopback."""

import logging
import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import polars as pl
import psutil
import pytest
from distributed import Client

import crossward
from crossward import InputError, machine
from crossward.fitting import executors, workers
from crossward.fitting.steps import Experiment, Step
from crossward.outputs import checksum, files_under
from helpers import ROOT, command, free_port, predictions


@pytest.mark.slow
def test_local_jobs_give_the_same_predictions(simulated, finished, tmp_path, monkeypatch):
    sent, describe = [], executors.describe
    monkeypatch.setattr(
        executors, "describe", lambda *given: sent.append(describe(*given)) or sent[-1]
    )
    methods = ["boosted_trees", "logistic"]
    crossward.run(simulated, tmp_path, methods=methods, jobs=2, threads=1)
    assert predictions(tmp_path).equals(
        predictions(finished).filter(pl.col("method").is_in(methods))
    )
    # Workers are sent paths and settings, and never data.
    assert len(sent[0]) < 5000
    assert "P000" not in sent[0]
    assert (tmp_path / ".crossward").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_predictions_though_a_worker_is_killed(
    simulated, finished, tmp_path, caplog
):
    recipe = re.search(
        r"```bash\n(dask scheduler.*?)```", (ROOT / "docs" / "scaling.md").read_text(), re.S
    )[1]
    port = free_port()
    *servers, run = (
        shlex.split(line.rstrip("&")) for line in recipe.replace("8786", str(port)).splitlines()
    )
    with ExitStack() as stack:
        for words in servers:
            server = subprocess.Popen(
                [sys.executable, "-m", *words], stderr=subprocess.DEVNULL, start_new_session=True
            )
            stack.enter_context(server)
            stack.callback(os.killpg, server.pid, signal.SIGKILL)
        client = stack.enter_context(Client(f"tcp://127.0.0.1:{port}", timeout=60))
        client.wait_for_workers(2, timeout=60)
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker(record):
            """Once some of the fits are finished."""
            if getattr(record, "progress", 0) > 0 and not killed:
                busy = next(address for address, tasks in client.processing().items() if tasks)
                os.kill(pids[busy], signal.SIGKILL)
                killed.append(busy)

        caplog.set_level(logging.DEBUG, "crossward")
        caplog.handler.addFilter(kill_a_busy_worker)
        stack.callback(caplog.handler.removeFilter, kill_a_busy_worker)
        crossward.run(simulated, tmp_path, scheduler=run[run.index("--scheduler") + 1])
    assert killed
    assert predictions(tmp_path).equals(predictions(finished))


def test_bad_resources_get_a_clear_message(simulated, tmp_path):
    for options, message in (({"jobs": 0}, "jobs"), ({"jobs": 2, "scheduler": "x"}, "Give one")):
        with pytest.raises(InputError, match=message):
            crossward.run(simulated, tmp_path, **options)


@pytest.mark.slow
def test_a_disk_that_takes_no_more_gives_a_clear_error_and_leaves_earlier_outputs_whole(
    simulated, tmp_path
):
    def outputs():
        return {
            file: checksum(file) for file in files_under(tmp_path) if ".crossward" not in file.parts
        }

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    crossward.run(simulated, tmp_path, methods=["logistic"])
    before = outputs()
    done = command(
        "run",
        simulated,
        "--out",
        tmp_path,
        "--methods",
        "logistic",
        "--seeds",
        "2",
        preexec_fn=limit,
    )
    assert done.returncode == 2
    assert "free space" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert outputs() == before


@pytest.mark.slow
def test_by_default_every_core_works_and_a_worker_that_dies_changes_nothing(
    simulated, finished, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(workers, "cores", lambda: 2)
    turns, taken = executors.Agenda.turns, []

    def with_a_kill(agenda):
        """This process waits for the worker's first step, and the worker is killed before its second."""
        is_here = threading.current_thread() is threading.main_thread()
        while is_here and len(taken) < 2:
            time.sleep(0.05)
        for step in turns(agenda):
            if not is_here and taken:
                for child in psutil.Process().children():
                    if "LokyProcess" in str(child.cmdline()):
                        child.kill()
            taken.append(is_here)
            yield step

    monkeypatch.setattr(executors.Agenda, "turns", with_a_kill)
    methods = ["practice_invariant", "supervised"]
    crossward.run(simulated, tmp_path, methods=methods)
    assert taken.count(False) == 2
    assert predictions(tmp_path).equals(
        predictions(finished).filter(pl.col("method").is_in(methods))
    )


def test_jobs_follow_the_cores_and_the_memory(simulated, examples, monkeypatch):
    study = crossward.load_study(simulated).on_device("cpu")
    monkeypatch.setattr(workers, "cores", lambda: 16)

    def jobs(gigabytes, settings=study, **given):
        monkeypatch.setattr(workers, "free_memory", lambda: int(gigabytes * 1e9))
        return workers.Resources(**given).jobs_for(Experiment(examples, settings))

    assert [jobs(100), jobs(3.3), jobs(0.1), jobs(0.1, jobs=5), jobs(100, threads=4)] == [
        16,
        4,
        1,
        5,
        4,
    ]
    assert jobs(100, study.with_options(network={"size": "large"})) == 2


def test_a_containers_limit_counts_as_the_memory(tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("5000\n")
    (tmp_path / "stat").write_text("anon 1200\nfile 3000\n")
    monkeypatch.setattr(machine, "CGROUPS", [(tmp_path / "limit", tmp_path / "stat", "anon")])
    assert machine.free_memory() == 3800
    (tmp_path / "limit").write_text("max\n")
    assert machine.free_memory() > 10**6


def test_each_process_keeps_to_a_fold_and_then_helps_with_another():
    steps = [Step(method, fold, 0) for fold in "ab" for method in "xyz"]
    agenda = executors.Agenda(dict.fromkeys(steps, 1.0))
    first, second = agenda.turns(), agenda.turns()
    assert (next(first), next(second)) == (steps[0], steps[3])
    assert [*first] == [*steps[1:3], *steps[4:]]
    assert not [*second]


@pytest.mark.parametrize(
    ("busy", "threads"), [([0, 5, 0, 0], 3), ([100, 90, 0, 10], 2), ([100] * 4, 1)]
)
def test_trees_leave_busy_cores_alone(monkeypatch, busy, threads):
    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: busy)
    with machine.using_threads(machine.Threads(1, 3)):
        assert machine.idle_threads_for(8) == threads


@pytest.mark.slow
def test_a_terminated_run_removes_its_working_files(simulated, tmp_path):
    words = [sys.executable, "-m", "crossward", "run", simulated, "--out", tmp_path, "--jobs", "1"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(tmp_path.glob(".crossward/.partial-*")):
            time.sleep(0.05)
        time.sleep(0.2)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not any(tmp_path.glob(".crossward/.partial-*"))
