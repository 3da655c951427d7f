"""Times a matrix of workloads on Tercet, beside RabbitMQ and Redis where they are installed.

Rates are things done a second: messages that were confirmed and delivered, requests, connections
and so on. CPU times are for each of those. The first node leads the queue and has the producer,
the second has the consumer, and the third only follows. It exits with 1 if a goal is missed.
"""
import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from bench import chart, goals, rabbitmq, redis, tables, tercet
from bench.broker import Broker, Failure, Job, measure
from bench.cells import CELLS, Cell
from bench.results import Results, Side, load
from harness.cluster import TERCETD

ISOLATED = "BENCH_IS_ISOLATED"
Starter = Callable[[Path], AbstractContextManager[Broker]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    add = parser.add_argument
    add("cells", nargs="*", help="names or patterns such as 'size-*'; 'size' does the same")
    add("--list", action="store_true", help="only name the cells")
    add("--seconds", type=float, default=1.5, help="how long a timed cell publishes (1.5)")
    add("--long", action="store_true", help="give RabbitMQ 10,000 queues too, which takes minutes")
    add("--rabbitmq", type=Path, metavar="PREFIX", help="where it is installed, if not on the PATH")
    add("--alone", action="store_true", help="run neither RabbitMQ nor Redis")
    add("--reuse", type=Path, metavar="JSON", help="take their figures from an earlier run")
    add("--show", type=Path, metavar="JSON", help="run nothing, and show an earlier run")
    add("--save", type=Path, metavar="JSON", default=TERCETD.with_name("bench.json"),
        help="where the figures go (build/bench.json)")
    add("--markdown", action="store_true", help="also print the table as Markdown")
    add("--chart", type=Path, metavar="SVG", help="draw the ratios to RabbitMQ")
    options = parser.parse_args()
    for pattern in options.cells:
        if not chosen([pattern]):
            parser.error(f"no cell matches {pattern!r}; --list names them")
    if options.rabbitmq and not rabbitmq.find(options.rabbitmq):
        parser.error(f"there is no rabbitmq-server under {options.rabbitmq}")
    if not 0 < options.seconds < 3600:
        parser.error("--seconds must be above 0, and below an hour")
    for output in (options.save, options.chart):
        if output and not output.parent.is_dir():
            parser.error(f"there is no folder {output.parent}")
    try:
        earlier = options.show or options.reuse
        options.results = load(earlier) if earlier else Results()
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        parser.error(f"{earlier} does not hold the figures of a run: {error}")
    return options


def chosen(patterns: list[str]) -> list[Cell]:
    """A cell's own name picks only that one."""
    names = {cell.name for cell in CELLS}
    return [cell for cell in CELLS if not patterns or any(
        fnmatch(cell.name, pattern) or pattern not in names and cell.name.startswith(f"{pattern}-")
        for pattern in patterns)]


def isolate() -> None:
    """Goes on in a network namespace of its own, where nothing else can reach the brokers."""
    if ISOLATED not in os.environ:
        as_root = ["--map-root-user"] * (os.geteuid() != 0)
        os.execvpe("unshare", ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]],
                   os.environ | {ISOLATED: "1"})
    subprocess.run(["ip", "-batch", "-"], check=True, text=True,
                   input=f"link set lo up\naddress add {tercet.OUTER_HOST} dev lo\n")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def run_jobs(start: Starter, jobs: dict[str, Job], side: Side, seconds: float) -> Iterator[str]:
    """Yields each name once `side` has its figure or its failure."""
    if not jobs:
        return
    # Not the temporary folder, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=TERCETD.parent) as folder, \
            start(Path(folder)) as broker:
        side.version = broker.version
        for name, job in jobs.items():
            try:
                side.figures[name] = measure(job, broker, seconds)
            except (Failure, AssertionError, OSError) as error:
                side.failures[name] = str(error) or repr(error)
            yield name


def run_others(cells: list[Cell], results: Results, options: argparse.Namespace) -> None:
    def run(title: str, start: Starter, jobs: dict[str, Job], side: Side) -> None:
        for name in run_jobs(start, jobs, side, options.seconds):
            rate = side.failures.get(name) or tables.rounded(side.figures[name].rate)
            print(f"{title}, {name}: {rate}", file=sys.stderr)

    if path := rabbitmq.find(options.rabbitmq):
        run("RabbitMQ", partial(rabbitmq.running, path=path), {
            cell.name: cell.job for cell in cells
            if cell.on_rabbitmq and (options.long or not cell.is_long)}, results.rabbitmq)
    else:
        print("RabbitMQ is left out: it is not on the PATH, and there is no --rabbitmq.")
    if shutil.which(redis.SERVER):
        run("Redis", redis.running, {cell.name: cell.on_redis for cell in cells if cell.on_redis},
            results.redis)
    else:
        print(f"Redis is left out: {redis.SERVER} is not installed.")


def run_tercet(cells: list[Cell], results: Results, options: argparse.Namespace) -> Iterator[str]:
    results.tercet = Side()
    try:
        for rig in dict.fromkeys(cell.rig for cell in cells):
            yield from run_jobs(partial(tercet.running, rig=rig),
                                {cell.name: cell.job for cell in cells if cell.rig == rig},
                                results.tercet, options.seconds)
    finally:
        results.save(options.save)


def main() -> int:
    options = parse_options()
    cells, results = chosen(options.cells), options.results
    if options.list:
        print(*(cell.name for cell in cells), sep="\n")
        return 0
    if options.show:
        cells = [cell for cell in cells
                 if cell.name in results.tercet.figures | results.tercet.failures]
    else:
        isolate()
        if not options.alone and not options.reuse:
            run_others(cells, results, options)
    names = [cell.name for cell in cells]
    print(tables.line(tables.HEADINGS), flush=True)
    for name in names if options.show else run_tercet(cells, results, options):
        print(tables.line(tables.columns(name, results)), flush=True)
    if results.redis.figures:
        print("Redis is one node, synced on every write, with no replicas and no acks.")
    if options.markdown:
        print(f"\n{tables.markdown(names, results)}\n")
    if options.chart:
        options.chart.write_text(chart.draw(names, results))
    return 0 if goals.judge(cells, results) else 1


if __name__ == "__main__":
    sys.exit(main())
