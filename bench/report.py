#!/usr/bin/env python3
"""Write the table and chart of docs/reference/performance.md from bench/run.py --json."""

import argparse
import json
import math
import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[1] / "docs/reference"
TABLE = re.compile(r"^\| Case \| fastattn .*?\n(?!\|)", flags=re.DOTALL | re.MULTILINE)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--docs", type=Path, default=DOCS, metavar="FOLDER")
    args = parser.parse_args()
    rows, page = read_rows(args.results), args.docs / "performance.md"
    text, count = TABLE.subn(lambda _: table(rows), page.read_text())
    if count != 1:
        raise SystemExit(f"{page} has {count} tables of cases, not one")
    page.write_text(text)
    (args.docs / "speed.svg").write_text(chart(rows))


if __name__ == "__main__":
    main()
