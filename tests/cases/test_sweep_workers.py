"""Sweeps on other processes, all on this machine's loopback."""

import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import Future
from itertools import count
from pathlib import Path

import pytest
from sweeping import OWN_FILES, assert_same_sweeps, write_study

from gridsentry import InputError
from gridsentry.cases import Sweep, sweep
from gridsentry.cases.sweeps import cluster, coordinator
from gridsentry.cases.sweeps.design import Run
from gridsentry.cases.sweeps.job import Job, Outcome, run_job
from gridsentry.cases.sweeps.workers import JOBS_PER_WORKER, WORKER_DIED, farm_out

pytestmark = pytest.mark.usefixtures("without_pictures")
SEEDS = 6


def settings(study):
    """The process that starts its second run while the file `fatal` is there removes it, and is killed."""
    return OWN_FILES | {"monitors.0.fatal": str(study.parent / "fatal"), "monitors.0.fatal_fit": 2}


def run(study, out, **options):
    options |= {"overrides": settings(study), "plugin_files": [study / "z.py"], "report": False}
    return sweep(study / "study.toml", out, seeds=SEEDS, **options)


@pytest.fixture(scope="module")
def one_core(tmp_path_factory):
    study = write_study(tmp_path_factory.mktemp("sweeps") / "study")
    return study, run(study, study.parent / "one-core").folder


@pytest.fixture
def fatal(one_core):
    flag = one_core[0].parent / "fatal"
    flag.touch()
    yield
    assert not flag.exists(), "nothing was killed"


def test_two_cores_agree_with_one_though_a_worker_is_killed(one_core, fatal, tmp_path):
    assert_same_sweeps(one_core[1], run(one_core[0], tmp_path, jobs=2).folder)


def test_a_killed_sweep_goes_on(one_core, fatal, command):
    study, expected = one_core
    arguments = ["sweep", study / "study.toml", "--seeds", SEEDS, "--plugin", study / "z.py", "--no-report"]
    arguments += [f"--set={key}={value}" for key, value in settings(study).items()]
    killed = subprocess.run([sys.executable, "-m", "gridsentry.cases.launcher", *map(str, arguments)], check=False)
    assert killed.returncode == -signal.SIGKILL
    (folder,) = Path("runs").iterdir()
    (kept,) = folder.glob("runs/*/summary.json")
    stamp = kept.stat().st_mtime_ns
    assert "5 runs to go" in Sweep(folder).write_report().read_text()
    assert command(*arguments).exit_code == 0
    assert kept.stat().st_mtime_ns == stamp
    assert_same_sweeps(expected, folder)


@pytest.fixture
def scheduler(tmp_path):
    """The address of a real cluster with two workers, of which none is restarted."""
    pytest.importorskip("distributed")
    contact, processes = tmp_path / "scheduler.json", []
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", contact]
        processes.append(subprocess.Popen(command, cwd=tmp_path))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path)
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        yield json.loads(contact.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_without_our_files_agrees_though_a_worker_is_killed(
    one_core, fatal, scheduler, tmp_path, monkeypatch
):
    study, expected = one_core
    hidden, start_workers = study.with_name("hidden"), coordinator._start_workers

    def start_without_files(*arguments):
        study.rename(hidden)
        return start_workers(*arguments)

    monkeypatch.setattr(coordinator, "_start_workers", start_without_files)
    try:
        run(study, tmp_path / "out", scheduler=scheduler)
    finally:
        hidden.rename(study)
    assert_same_sweeps(expected, tmp_path / "out")


def test_a_missing_scheduler_or_extra_is_explained(one_core, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        for wrong in (address, "tcp://127.0.0.1:port", ""):
            with pytest.raises(InputError, match="No Dask scheduler answers"):
                run(one_core[0], tmp_path / "out", scheduler=wrong)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(InputError, match=r"gridsentry\[cluster\]"):
            run(one_core[0], tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()


def job(seed):
    return Job(Run(str(seed), seed, {}), {}, {}, {}, "0.0")


class FragileWorkers:
    """Seed 3 kills its worker, and the first time takes the next two jobs with it."""

    def __init__(self):
        self.submitted = []

    def count(self):
        return 2

    def submit(self, job):
        self.submitted.append(job.run.seed)
        future = Future()
        is_bystander = job.run.seed in (4, 5) and self.submitted.count(job.run.seed) == 1
        future.set_result(None if job.run.seed == 3 or is_bystander else Outcome())
        return future

    def outcome(self, future):
        return future.result()


def test_only_the_job_that_kills_its_worker_fails():
    errors = {run.seed: outcome.error for run, outcome in farm_out(map(job, range(10)), FragileWorkers())}
    assert errors == dict.fromkeys(range(10)) | {3: WORKER_DIED}


def test_jobs_are_made_only_as_workers_need_them():
    workers = FragileWorkers()
    for ended, _ in zip(range(200), farm_out(map(job, count(10)), workers), strict=False):
        assert len(workers.submitted) <= ended + 2 * JOBS_PER_WORKER


def test_a_worker_of_another_release_refuses():
    assert "Install one release everywhere" in run_job(job(0)).error
