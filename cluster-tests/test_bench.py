"""`make bench` still runs, and judges what it measures. Nothing here depends on a speed."""
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from bench.cells import CELLS
from bench.load import Load
from harness.cluster import HOST, free_ports
from harness.ctl import UNREACHABLE, Ctl


def bench(*arguments):
    """The shim for slow syncs is loaded before a sanitizer's library, which must allow that."""
    return subprocess.run(
        [sys.executable, "-m", "bench", *arguments], capture_output=True, text=True,
        cwd=Path(__file__).parent, env=os.environ | {"ASAN_OPTIONS": "verify_asan_link_order=0"})


def save(path, **rates):
    path.write_text(json.dumps({"machine": "<two> cores", **{
        broker: {"version": "1", "failures": {}, "figures": {
            name: {"rate": rate, "cpu_us": [1, 1, 1]} for name, rate in figures.items()}}
        for broker, figures in rates.items()}}))
    return path


def test_a_cell_of_each_kind_runs(tmp_path):
    cells = ["tls-100", "queue-expiry-30", "http-publish-get", "cli-get", "network-1ms-window-1",
             "syncs-5ms-window-1"]
    earlier = save(tmp_path / "earlier", rabbitmq={"tls-100": 1e-6})
    result = bench(*cells, "--seconds", "0.2", "--reuse", earlier, "--save", tmp_path / "saved")

    assert result.returncode == 0 and "1 of 1 goals are met" in result.stdout, result
    figures = json.loads((tmp_path / "saved").read_text())["tercet"]["figures"]
    assert set(figures) == set(cells)
    assert figures["network-1ms-window-1"]["confirm_ms"] >= 2
    assert figures["syncs-5ms-window-1"]["confirm_ms"] >= 5


def test_perf_takes_the_options_of_every_cell():
    closed = f"amqp://{HOST}:{free_ports(1)[0]}"
    for options in {cell.job.options for cell in CELLS if isinstance(cell.job, Load)}:
        if "1000 --consumers" not in options:  # The limit on open files may be too low for that.
            Ctl([]).fails(UNREACHABLE, "perf", "--url", closed, *options.split())


def test_goals_can_be_missed(tmp_path):
    saved = save(
        tmp_path / "saved", rabbitmq={"size-16": 501, "size-100": 100},
        tercet={"size-16": 1000, "size-100": 200, "queues-10": 1000, "queues-100": 400,
                "wide": 1000, "syncs-5ms-wide": 500, "network-1ms-wide": 499})
    result = bench("--show", saved, "--markdown", "--chart", tmp_path / "chart")

    assert result.returncode == 1
    assert [line.split()[1] for line in result.stdout.splitlines() if "MISSED" in line] == [
        "size-16:", "queues-100:", "network-1ms-wide:"]
    assert "| size-100 | 200 | 100 | 2.00 | - | - | 1.00 / 1.00 / 1.00 |" in result.stdout
    chart = ElementTree.parse(tmp_path / "chart").getroot()
    assert {"size-16", "size-100"} <= set(chart.itertext())
