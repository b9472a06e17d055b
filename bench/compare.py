#!/usr/bin/env python3
"""Compare two results of bench/run.py --json. Exits with 1 if a case has become slower or fails."""

import argparse
import json
import statistics
import sys
from pathlib import Path


def read(path: Path) -> tuple[str, dict[str, float | None]]:
    """The device, and the library's time in each case: None where it failed."""
    results = json.loads(path.read_text())
    return results["device"], {name: x.get("fastattn") for name, x in results["cases"].items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--noise", type=float, default=3, help="percent to pass over (default: 3)")
    args = parser.parse_args()
    (old_device, old), (new_device, new) = read(args.old), read(args.new)
    if old_device != new_device:
        parser.error(f"the results are of different devices: {old_device} and {new_device}")

    ratios, worse = [], 0
    for name in sorted(old.keys() & new.keys()):
        before, now = old[name], new[name]
        if not before or not now:
            print(f"{name:44} {'failed before' if now else 'FAILED'}")
            worse += not now
            continue
        ratios.append(now / before)
        change = 100 * (ratios[-1] - 1)
        verdict = "SLOWER" if change > args.noise else "faster" if change < -args.noise else ""
        worse += verdict == "SLOWER"
        print(f"{name:44} {before:9.1f} {now:9.1f} {change:+6.1f}% {verdict}".rstrip())
    if not ratios:
        parser.error("no case has a time in both results")
    print(
        f"{len(ratios)} cases take {statistics.geometric_mean(ratios):.3f} times as long in the "
        f"geometric mean; {worse} are worse, and {len(old.keys() ^ new.keys())} in one file only"
    )
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
