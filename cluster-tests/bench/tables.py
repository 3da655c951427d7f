"""Shows the figures: as lines for a terminal, and as Markdown."""
from collections.abc import Sequence

from bench.results import Results

HEADINGS = ("Cell", "Tercet", "RabbitMQ", "Times", "Redis", "Times", "CPU of each node, µs")
WIDTHS = (11, 9, 6, 9, 6)
NAME_WIDTH = 28


def rounded(number: float | None) -> str:
    """To three digits, which is more than a short run can tell."""
    if number is None:
        return "-"
    near = float(f"{number:.3g}")
    return f"{near:,.{0 if near >= 100 else 1 if near >= 10 else 2}f}"


def columns(name: str, results: Results) -> list[str]:
    ours = results.tercet.figures.get(name)
    row = [name, rounded(ours.rate) if ours else "failed"]
    for other in (results.rabbitmq, results.redis):
        theirs = other.figures.get(name)
        row += [rounded(theirs.rate if theirs else None), rounded(results.ratio(name, other))]
    return [*row, " / ".join(map(rounded, ours.cpu_us if ours else []))]


def line(row: Sequence[str]) -> str:
    amounts = " ".join(text.rjust(width) for text, width in zip(row[1:], WIDTHS))
    return f"{row[0]:{NAME_WIDTH}}{amounts}  {row[-1]}"


def markdown(names: list[str], results: Results) -> str:
    rows = [f"| {' | '.join(row)} |"
            for row in [HEADINGS, *(columns(name, results) for name in names)]]
    return "\n".join([rows[0], "|---" + "|--:" * len(WIDTHS) + "|---|", *rows[1:]])
