"""A real S3 server, MinIO, on the loopback address. `nox -s s3` runs these."""

import contextlib
import os
import socket
import subprocess
import time
import traceback
import urllib.request
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, fs, parquet

import fastmetrics as fm
from fastmetrics._cli.main import main
from fastmetrics._io import arrow, files
from fastmetrics._io.csv import delimited
from tests.helpers import assert_same

pytestmark = pytest.mark.skipif("MINIO" not in os.environ, reason="for `nox -s s3`")

USER, PASSWORD = "theuser", "pass/word+1"
RANDOM = np.random.default_rng(0)
ROWS = 400_000
TABLE = pa.table({name: RANDOM.lognormal(size=ROWS) for name in "ypabcdef"})
TABLE = TABLE.append_column("id", [np.arange(ROWS)])


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "UPDATE": "off", "BROWSER": "off"}
    settings |= {"PROMETHEUS_AUTH_TYPE": "public"}
    env = {"HOME": str(tmp_path), **{f"MINIO_{name}": value for name, value in settings.items()}}
    command = [os.environ["MINIO"], "server", "--quiet", "--address", address, tmp_path / "data"]
    client = fs.S3FileSystem(
        access_key=USER,
        secret_key=PASSWORD,
        region="us-east-1",
        scheme="http",
        endpoint_override=address,
        allow_bucket_creation=True,
    )

    def uri(path, password=PASSWORD):
        query = f"region=us-east-1&scheme=http&endpoint_override={address}"
        return f"s3://{USER}:{password}@{path}?{query}"

    with subprocess.Popen(command, env=env) as process:
        try:
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    client.create_dir("bucket")
                    break
                time.sleep(0.2)
            yield SimpleNamespace(client=client, uri=uri, process=process, address=address)
        finally:
            process.kill()


def write(server, path, table=TABLE):
    with server.client.open_output_stream(path) as out:
        if ".csv" in path:
            csv.write_csv(table, out)
        else:
            parquet.write_table(table, out, row_group_size=100_000)


def test_objects_globs_folders_and_joins(server, capsys):
    write(server, "bucket/run/half=1/a.parquet", TABLE[: ROWS // 2])
    write(server, "bucket/run/half=2/a.parquet", TABLE[ROWS // 2 :])
    write(server, "bucket/an entry.csv.gz", TABLE.select(["id", "p"]))
    expected = fm.evaluate_table(TABLE, "y", "p")
    for path in ("bucket/run", "bucket/run/*/*.parquet"):
        assert_same(fm.evaluate_table(server.uri(path), "y", "p"), expected)
        for name in (path, f"s3://{path}"):
            report = fm.evaluate_table(name, "y", "p", by="half", filesystem=server.client)
            assert report.groups == ["1", "2"]
            assert_same(report.overall, expected)
    entry = ["--predictions", server.uri("bucket/an entry.csv.gz"), "--on", "id"]
    assert main(["score", server.uri("bucket/run"), "--true", "y", "--pred", "p", *entry]) == 0
    assert capsys.readouterr().out == f"{expected}\n"


def test_partitions_with_escapes_and_hidden_folders(server):
    write(server, "bucket/run/ts=00%3A00/a.parquet", TABLE[:9])
    write(server, "bucket/run/_temporary/a.parquet", TABLE[:5])
    for path in ("bucket/run/ts=00%3A00", "bucket/run/ts=00%253A00/", "bucket/**/*.parquet"):
        for source, system in ((server.uri(path), None), (f"s3://{path}", server.client)):
            report = fm.evaluate_table(source, "y", "p", "mae", by="ts", filesystem=system)
            assert (report.groups, report.overall.n) == (["00:00"], 9)
    write(server, "bucket/run/_delta_log/0.json", TABLE[:1])
    with pytest.raises(ValueError, match=r"^s3://bucket/run is a Delta table"):
        fm.evaluate_table(server.uri("bucket/run/ts=*"), "y", "p")


def test_only_the_named_columns_of_parquet_travel(server):
    def sent():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{server.address}/minio/metrics/v3/api/requests") as page:
            lines = page.read().decode().splitlines()
        return sum(
            float(k.split()[-1]) for k in lines if k.startswith("minio_api_requests_traffic_sent")
        )

    write(server, "bucket/a.parquet")
    before, size = sent(), server.client.get_file_info("bucket/a.parquet").size
    fm.evaluate_table(server.uri("bucket/a.parquet"), "y", "p")
    assert 0.15 < (sent() - before) / size < 0.3  # two columns of nine


def test_failures_name_the_object_and_no_secret(server):
    write(server, "bucket/a.parquet", TABLE[:9])
    for path, password, cause in (
        ("bucket/b.parquet", PASSWORD, "No such file"),
        ("nobucket/a.parquet", PASSWORD, "No such file"),
        ("bucket/a.parquet", "wrong-one", "ACCESS_DENIED"),
    ):
        source = server.uri(path, password)
        with pytest.raises(OSError, match=f"{cause}.*'s3://{path}'") as caught:
            fm.evaluate_table(source, "y", "p")
        said = "".join(traceback.format_exception(caught.value))
        assert USER not in said
        assert password not in said


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_the_server_stops_during_a_read(server, name, monkeypatch):
    write(server, f"bucket/{name}")
    monkeypatch.setattr(arrow, "BATCH_VALUES", 200_000)
    monkeypatch.setattr(delimited, "BATCH_VALUES", 1000)
    read_files, scored = files.read_files, []

    def interrupted(*arguments):
        for batch in read_files(*arguments):
            scored.append(batch.rows)
            yield batch
            server.process.kill()
            server.process.wait()

    monkeypatch.setattr(files, "read_files", interrupted)
    with pytest.raises(OSError, match=f"NETWORK_CONNECTION.*'s3://bucket/{name}'") as caught:
        fm.evaluate_table(server.uri(f"bucket/{name}"), "y", "p")
    assert 0 < sum(scored) < ROWS
    assert PASSWORD not in str(caught.value)
