"""What the figures are held to. Each check yields whether it is met, and the facts."""
from collections.abc import Iterator

from bench.broker import Figure
from bench.cells import Cell
from bench.results import Results

LEAST_RATIO = 2
MOST_GROWTH = 2  # Beyond the work. Short runs differ by a third, and larger ones leave the caches.
LEAST_SHARE = 0.5
LATENCY_SLACK = 1.25

Verdict = tuple[bool, str]


def surroundings(cell: Cell, ours: Figure, plain: Figure) -> Verdict:
    if len(ours.cpu_us) > len(plain.cpu_us):
        return max(ours.cpu_us) < max(plain.cpu_us), (
            f"its busiest node takes {max(ours.cpu_us):.2f} us a message, "
            f"and that of {cell.plain} {max(plain.cpu_us):.2f}")
    if cell.plain == "window-1" and ours.confirm_ms and plain.confirm_ms:
        added_ms = 2 * cell.rig.delay_ms + cell.rig.sync_ms
        return ours.confirm_ms <= LATENCY_SLACK * (plain.confirm_ms + added_ms), (
            f"a confirm takes {ours.confirm_ms:.2f} ms: {plain.confirm_ms:.2f} in {cell.plain}, "
            f"and a round trip and a sync add {added_ms}")
    return ours.rate >= LEAST_SHARE * plain.rate, (
        f"{ours.rate / plain.rate:.0%} of the rate of {cell.plain}")


def verdicts(cell: Cell, results: Results) -> Iterator[Verdict]:
    for broker, side in [("Tercet", results.tercet), ("RabbitMQ", results.rabbitmq),
                         ("Redis", results.redis)]:
        if cell.name in side.failures:
            yield False, f"it failed on {broker}: {side.failures[cell.name]}"
    figures = results.tercet.figures
    if not (ours := figures.get(cell.name)):
        return
    if ratio := results.ratio(cell.name, results.rabbitmq):
        yield ratio >= LEAST_RATIO, f"{ratio:.2f} times RabbitMQ, where the goal is {LEAST_RATIO}"
    if smaller := figures.get(cell.smaller):
        growth = smaller.rate / ours.rate / cell.more_work
        yield growth <= MOST_GROWTH, (
            f"the same work takes {growth:.1f} times as long as in {cell.smaller}")
    if plain := figures.get(cell.plain):
        yield surroundings(cell, ours, plain)


def judge(cells: list[Cell], results: Results) -> bool:
    """Prints the goals that are missed, and all those of special rigs."""
    outcomes = [(cell, *verdict) for cell in cells for verdict in verdicts(cell, results)]
    for cell, is_met, facts in outcomes:
        if cell.plain or not is_met:
            print(f"{'met   ' if is_met else 'MISSED'} {cell.name}: {facts}")
    met = sum(is_met for _, is_met, _ in outcomes)
    print(f"{met} of {len(outcomes)} goals are met.")
    return met == len(outcomes)
