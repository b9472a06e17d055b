#!/usr/bin/env bash
# Usage: tests/install/outside.sh [wheel] [sdist] [pip_git] [fetch_content] [cargo] [julia]
# Runs attention from a new project outside the checkout, in each way that is named, or in all. It
# takes the committed HEAD, and is too slow for CI because most ways build the library anew.
# CMAKE_ARGS=-DFASTATTN_CUDA=OFF shortens it.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
commit=$(git -C "$root" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$root" source

read -ra cmake_arguments <<<"${CMAKE_ARGS:-}"
unset FASTATTN_LIBRARY PYTHONPATH
# One layout of folders for every build lets them share ccache's objects.
export SKBUILD_BUILD_DIR=build/wheel CCACHE_BASEDIR=${TMPDIR:-/tmp} CCACHE_NOHASHDIR=1

install_with_pip_and_run() {
  python3 -m venv --clear venv
  venv/bin/pip install --quiet "$1"
  venv/bin/python -m fastattn
  # The README's first example.
  awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' \
    source/README.md >readme.py
  grep -q fastattn readme.py
  venv/bin/python readme.py
}

install_library() {
  [[ -d prefix ]] && return
  cmake -S source -B source/build/wheel -DFASTATTN_BUILD_TESTS=OFF -DFASTATTN_BUILD_EXAMPLES=OFF \
    -DCMAKE_INSTALL_LIBDIR=lib --fresh "${cmake_arguments[@]}"
  cmake --build source/build/wheel
  cmake --install source/build/wheel --prefix "$PWD/prefix"
}

try_wheel() {
  python3 -m venv builder
  builder/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
  install_with_pip_and_run dist/*.whl
}

try_sdist() {
  python3 -m venv builder
  builder/bin/pip install --quiet build
  builder/bin/python -m build --sdist --outdir dist source
  install_with_pip_and_run dist/*.tar.gz
}

try_pip_git() {
  install_with_pip_and_run "git+file://$root@$commit"
}

try_fetch_content() {
  cp -r "$root/tests/install/consumer" .
  cmake -S consumer -B consumer/build -DREPOSITORY="file://$root" -DCOMMIT="$commit" \
    "${cmake_arguments[@]}"
  cmake --build consumer/build --target run
}

try_cargo() {
  cargo new --quiet --vcs none app
  echo 'fastattn = { path = "../source/bindings/rust/fastattn", features = ["vendored"] }' \
    >>app/Cargo.toml
  cp source/bindings/rust/fastattn/examples/attention.rs app/src/main.rs
  cargo install --offline --debug --path app --root installed --target-dir app/target
  rm -r app
  installed/bin/app
}

try_julia() {
  install_library
  # Pkg downloads the General registry unless the depot has one, and no package is needed.
  mkdir -p depot/registries/Empty
  printf 'name = "Empty"\nuuid = "%s"\n[packages]\n' 00000000-0000-4000-8000-000000000001 \
    >depot/registries/Empty/Registry.toml
  JULIA_DEPOT_PATH=$PWD/depot: JULIA_PKG_OFFLINE=true PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig \
    julia --startup-file=no --project=project -e 'using Pkg
Pkg.develop(path = "source/bindings/julia")
include("source/bindings/julia/examples/attention.jl")'
}

(($# > 0)) || set -- wheel sdist pip_git fetch_content cargo julia
for way in "$@"; do
  "try_$way"
  echo "==== $way works"
done
