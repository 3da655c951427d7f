"""Draws each cell's ratio to RabbitMQ as a bar on a logarithmic scale, in SVG."""
import math
from html import escape

from bench.goals import LEAST_RATIO
from bench.results import Results
from bench.tables import rounded

LEFT, SPAN, RIGHT, TOP, ROW = 180, 520, 60, 64, 16
INK, GRID, MET, MISSED = "#222", "#ddd", "#2a6f97", "#c1440e"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def draw(names: list[str], results: Results) -> str:
    ratios = {name: ratio for name in names if (ratio := results.ratio(name, results.rabbitmq))}
    powers = range(math.floor(math.log10(min([1, *ratios.values()]))),
                   math.ceil(math.log10(max([10, *ratios.values()]))) + 1)
    width, bottom = LEFT + SPAN + RIGHT, TOP + ROW * len(ratios)

    def x_of(ratio: float) -> float:
        return LEFT + SPAN * (math.log10(ratio) - powers[0]) / (len(powers) - 1)

    title = (f"Tercet {results.tercet.version}: times the rate of RabbitMQ "
             f"{results.rabbitmq.version} with quorum queues")
    parts = [f"<title>{escape(title)}</title>", '<rect width="100%" height="100%" fill="white"/>',
             text(10, 18, title), text(10, 34, f"All nodes and clients on {results.machine}")]
    for mark in [LEAST_RATIO, *(10.0 ** power for power in powers)]:
        parts += [f'<path d="M{x_of(mark):.0f} {TOP - 4}V{bottom}" stroke="{GRID}"/>',
                  text(x_of(mark), TOP - 8, f"{mark:g}×", "middle")]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, (start, end) = TOP + ROW * row, sorted([x_of(1), x_of(ratio)])
        parts += [text(LEFT - 8, y + 11, name, "end"), text(end + 5, y + 11, rounded(ratio)),
                  f'<rect x="{start:.0f}" y="{y + 2}" width="{end - start:.0f}" height="{ROW - 4}" '
                  f'fill="{MET if ratio >= LEAST_RATIO else MISSED}"/>']
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}" '
        'font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])
