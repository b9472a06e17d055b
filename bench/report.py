#!/usr/bin/env python3
"""Write the table and chart of docs/reference/performance.md from bench/run.py --json,
and its distribution of random calls from bench/sweep.py --random --json."""

import argparse
import json
import math
import re
import statistics
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs/reference"
TABLE = re.compile(r"^\| Case \| fastattn .*?\n(?!\|)", flags=re.DOTALL | re.MULTILINE)
# The section's heading and its first paragraph, and then the table if there is one.
RANDOM_CALLS = re.compile(
    r"^(### Random calls\n\n(?:.+\n)+\n)(?:[^#\n].*\n\n(?:\|.*\n)+\n)?", re.MULTILINE
)
CHARTED = ("attention/", "decode/b", "blocksparse/")

ROW, LEFT, PER_DOUBLING, MOST_DOUBLINGS = 15, 370, 110, 3.4  # the first three in pixels


class Row(NamedTuple):
    name: str
    ours: float
    floor: float | None
    peers: dict[str, float]

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def speedup(self) -> float:
        return self.peers[self.best_peer] / self.ours


def read_rows(path: Path) -> list[Row]:
    results = json.loads(path.read_text())
    rows = []
    for name, times in sorted(results["cases"].items()):
        if "fastattn" not in times:
            raise SystemExit(f"{name} failed in {path}")
        rows.append(Row(name, times.pop("fastattn"), results["floors"].get(name), times))
    return rows


def table(rows: list[Row]) -> str:
    lines = ["| Case | fastattn | Floor | Speed-up | Peers |", "|---|--:|--:|--:|---|"]
    for row in rows:
        floor = f"{row.floor:,.0f}" if row.floor else ""
        speedup = f"{row.speedup:.2f}" if row.peers else ""
        by_time = sorted(row.peers.items(), key=lambda peer: peer[1])
        peers = "; ".join(f"{name} {time:,.0f}" for name, time in by_time)
        lines.append(f"| `{row.name}` | {row.ours:,.0f} | {floor} | {speedup} | {peers} |")
    return "\n".join(lines) + "\n"


def chart(rows: list[Row]) -> str:
    """A bar for each case, from 1 on a logarithmic axis, so that a loss points to the left."""
    rows = [row for row in rows if row.peers and row.name.startswith(CHARTED)]
    width, height = LEFT + round(MOST_DOUBLINGS * PER_DOUBLING) + 170, ROW * (len(rows) + 3)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="{ROW}" font-weight="bold">Speed-up over the fastest peer of the same run '
        "(logarithmic; red is slower)</text>",
    ]
    for index, row in enumerate(rows):
        top = ROW * (index + 2)
        length = PER_DOUBLING * max(-1, min(math.log2(row.speedup), MOST_DOUBLINGS))
        colour = "#2b6cb0" if length >= 0 else "#c53030"
        parts += [
            f'<text x="8" y="{top + 10}">{row.name}</text>',
            f'<rect x="{LEFT + min(length, 0):.1f}" y="{top + 1}" width="{abs(length):.1f}" '
            f'height="{ROW - 3}" fill="{colour}"/>',
            f'<text x="{LEFT + max(length, 0) + 5:.1f}" y="{top + 10}">'
            f"{row.speedup:.2f}&#215; {row.best_peer}</text>",
        ]
    parts.append(f'<path d="M{LEFT} {2 * ROW - 3}V{height - ROW + 3}" stroke="#555"/>')
    return "\n".join([*parts, "</svg>\n"])


def distribution(cases: dict[str, dict[str, float]]) -> str:
    """A table of this library's time over PyTorch's, for cases whose names end in their pass."""
    lines = [
        "| Pass | Calls | Best | Lower quartile | Median | Upper quartile | 90% | Worst "
        "| Geometric mean | No slower |",
        "|---|" + "--:|" * 9,
    ]
    for label, ending in (("Forward", "fwd"), ("Backward", "bwd")):
        ratios = sorted(
            times["fastattn"] / times["PyTorch"]
            for name, times in cases.items()
            if name.endswith(ending) and "PyTorch" in times
        )
        if not (count := len(ratios)):
            continue
        ranks = [max(math.ceil(share * count), 1) for share in (0, 0.25, 0.5, 0.75, 0.9, 1)]
        figures = [*(ratios[rank - 1] for rank in ranks), statistics.geometric_mean(ratios)]
        cells = " | ".join(f"{figure:.2f}" for figure in figures)
        lines.append(f"| {label} | {count} | {cells} | {sum(x <= 1 for x in ratios) / count:.0%} |")
    return "\n".join(lines) + "\n"


def with_distribution(page: str, path: Path) -> str:
    sweep = json.loads(path.read_text())
    if failed := [name for name, times in sweep["cases"].items() if "fastattn" not in times]:
        raise SystemExit(f"{failed[0]} failed in {path}")
    text = (
        f"On one {sweep['device']}, with seed {sweep['seed']}:\n\n{distribution(sweep['cases'])}\n"
    )
    page, count = RANDOM_CALLS.subn(lambda match: match[1] + text, page)
    if count != 1:
        raise SystemExit(f"the page has {count} sections on random calls, not one")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", help="of bench/run.py")
    parser.add_argument("--sweep", type=Path, metavar="FILE", help="of bench/sweep.py --random")
    parser.add_argument("--docs", type=Path, default=DOCS, metavar="FOLDER")
    args = parser.parse_args()
    if not (args.results or args.sweep):
        parser.error("give results, --sweep or both")
    page = args.docs / "performance.md"
    text = with_distribution(page.read_text(), args.sweep) if args.sweep else page.read_text()
    if args.results:
        rows = read_rows(args.results)
        text, count = TABLE.subn(lambda _: table(rows), text)
        if count != 1:
            raise SystemExit(f"{page} has {count} tables of cases, not one")
        (args.docs / "speed.svg").write_text(chart(rows))
    page.write_text(text)


if __name__ == "__main__":
    main()
