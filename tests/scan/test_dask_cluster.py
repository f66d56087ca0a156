"""A real cluster of separate processes, all on the loopback address."""

import os
import signal
import socket
from pathlib import Path

import pytest
from input_reading import refused, report, tally, write

distributed = pytest.importorskip("distributed")

HOST = "127.0.0.1"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host=HOST,
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def remote(client):
    return {"execution__scheduler": client.scheduler.address}


@pytest.fixture
def shards():
    for intake in range(6):
        rows = (f"{intake}-{n},{'mn'[n % 2]},a,{'ab'[n % 11 == intake]},0.{n + intake}" for n in range(200))
        write(f"part{intake}.csv", "id,model,expected,predicted,confidence", *rows)
    return "part*.csv"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"columns__id": "none", "columns__cluster": "none"}, {"group_by": ["file"]}])
def test_the_same_report(remote, shards, options):
    theirs, ours = report(shards, **options, **remote), report(shards, **options)
    assert (theirs.report_digest, theirs.inputs) == (ours.report_digest, ours.inputs)


def test_the_same_list_of_errors(remote, shards):
    theirs, ours = (tally(shards, show=["id"], **options).list_errors() for options in (remote, {}))
    assert theirs.equals(ours) and ours["file"].n_unique() == 6


def test_the_same_fitted_policy_and_its_errors(remote, shards):
    runs = [
        report(shards, fit__signals=["confidence", "file"], target_error=0.2, **options) for options in (remote, {})
    ]
    theirs, ours = (run.write(name) for run, name in zip(runs, "ab", strict=True))
    assert runs[0].policy().accepts(shards).any()
    for name in ("policy.json", "errors.csv"):
        assert (theirs / name).read_bytes() == (ours / name).read_bytes()


def test_renumbered_copies_that_two_workers_read(remote):
    rows = [f"0.9,{n % 11 > 0},{n * n}.5" for n in range(200)]
    write("a.csv", "confidence,correct,seconds", *rows)
    write("b.csv", "n,confidence,correct,seconds", *(f"{n},{row}" for n, row in enumerate(rows)))
    assert refused(["a.csv", "b.csv"], "repeated_rows", "'seconds'", **remote).rows == 400
    refused("a.csv", "holdout_overlap", holdout__paths="b.csv", target_error=0.2, **remote)


def test_a_bad_row_in_one_shard(remote, shards):
    for intake in (3, 5):
        with Path(f"part{intake}.csv").open("a") as file:
            file.write("x,m,a,a,high\n")
    assert refused(shards, "invalid_confidence", "part3.csv, line 202", "'high'", **remote).rows == 2
    write("part1.csv", "id,model,expected,predicted,confidence", "y,m,a,a,0.9", "z,m,a,a,0,9")
    refused(shards, "malformed_row", "part1.csv, line 3", **remote)


def test_labels_by_id(remote):
    write("part1.csv", "id,predicted,confidence", "1,a,0.9"), write("part2.csv", "id,predicted,confidence", "2,a,0.6")
    options = {"data__labels": write("labels.csv", "id,expected", "2,b", "1,a", "3,a"), "data__missing": "count"}
    assert report("part*.csv", **options, **remote).report_digest == report("part*.csv", **options).report_digest
    write("labels.csv", "expected", "a", "b")
    refused("part*.csv", "invalid_options", "position", **options, **remote)


def test_one_shard_settles_the_order_of_another_shards_dates(remote):
    for intake, date in enumerate(("01/02/2024", "01/31/2024")):
        write(f"part{intake}.csv", "correct,confidence,date", f"1,0.9,{date}")
    ours = report("part*.csv", time_blocks="day", data__date_order="mdy")
    assert report("part*.csv", time_blocks="day", **remote).report_digest == ours.report_digest


@pytest.mark.parametrize("name", ["growing.csv", "labels.csv"])
def test_a_file_that_changes_under_a_worker(client, remote, tmp_path, monkeypatch, name):
    def append_while_reading(path):
        from harn_eval.scan.collector import Collector

        add = Collector.add

        def add_and_append(collector, batch):
            if "growing.csv" in batch.locate(0):
                path.write_text(path.read_text() + "\n")
            add(collector, batch)

        Collector.add = add_and_append

    client.run(append_while_reading, tmp_path / name)
    monkeypatch.setattr("harn_eval.scan.files.read_version", lambda _: None)  # Only the workers can see it.
    answers, labels = (
        write("growing.csv", "id,predicted,confidence", "1,a,0.9"),
        write("labels.csv", "id,expected", "1,a"),
    )
    refused(answers, "changed_file", name, data__labels=labels, **remote)


def test_a_worker_killed_in_the_middle_of_its_share(client, remote, shards, tmp_path):
    def die_once(mark):
        from harn_eval.scan.collector import Collector

        add = Collector.add

        def add_then_die(collector, batch):
            add(collector, batch)
            if "part3.csv" in batch.locate(0) and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        Collector.add = add_then_die

    client.run(die_once, tmp_path / "died")
    assert report(shards, **remote).report_digest == report(shards).report_digest
    assert (tmp_path / "died").exists()


def test_an_unreachable_scheduler(cli, shards, monkeypatch):
    monkeypatch.setattr("harn_eval.scan.dask._CONNECT_SECONDS", 0.5)
    with socket.create_server((HOST, 0)) as server:
        address = f"tcp://{HOST}:{server.getsockname()[1]}"
    refusal = cli(shards, f"execution.scheduler={address}").refusal
    assert refusal["reason"] == "unreachable_scheduler"
    assert address in refusal["detail"]


@pytest.mark.slow
def test_ids_clusters_and_credit(remote):
    for part in range(4):
        rows = (f"{part}-{n},c{n % 30},{'mn'[n % 2]},0.{(7 * n + part) % 100},0.{n},{n % 7}" for n in range(200))
        write(f"part{part}.csv", "id,cluster,model,credit,confidence,cost", *rows)
    theirs, ours = (report("part*.csv", columns__credit="credit", **where) for where in (remote, {}))
    assert (theirs.corpus_digest, theirs.report_digest) == (ours.corpus_digest, ours.report_digest)
    assert {group.clusters for group in ours.calibration.groups} == {15}
