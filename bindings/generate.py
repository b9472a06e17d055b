#!/usr/bin/env python3
"""Write the bindings' generated layers and the ABI listing from the public headers."""

import argparse
import sys
from pathlib import Path

from generator import emit_julia, emit_listing, emit_python, emit_rust, emit_rust_sys
from generator.parse import HeaderError, parse_headers

ROOT = Path(__file__).resolve().parent.parent
OUTPUTS = {
    "bindings/abi.txt": emit_listing.emit,
    "bindings/python/fastattn/_runtime/abi.py": emit_python.emit,
    "bindings/rust/fastattn-sys/src/generated.rs": emit_rust_sys.emit,
    "bindings/rust/fastattn/src/generated.rs": emit_rust.emit,
    "bindings/julia/src/generated/raw.jl": emit_julia.emit_raw,
    "bindings/julia/src/generated/families.jl": emit_julia.emit_families,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail on drift")
    parser.add_argument("--root", type=Path, default=ROOT, help="the source tree")
    args = parser.parse_args()

    try:
        interface = parse_headers(args.root / "include/fastattn/fastattn.h")
        texts = {name: emit(interface) for name, emit in OUTPUTS.items()}
    except (HeaderError, OSError) as error:
        print(error, file=sys.stderr)
        return 1

    status = 0
    for name, text in texts.items():
        path = args.root / name
        if path.exists() and path.read_text() == text:
            continue
        if args.check:
            print(f"{name} does not match the headers: run bindings/generate.py", file=sys.stderr)
            status = 1
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            print(f"wrote {name}")
    return status


if __name__ == "__main__":
    sys.exit(main())
