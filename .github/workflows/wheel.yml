# Builds the wheel and the sdist, tries them, and keeps them as the artifact `dist`.
name: Wheel

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [.github/workflows/wheel.yml, cmake/**, pyproject.toml, tools/dist.sh]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - run: PATH=$RUNNER_TEMP/bin:$PATH tools/dist.sh
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  # The oldest system that the wheel's tag promises, with the oldest Python and a recent one.
  try:
    needs: build
    runs-on: ubuntu-24.04
    container: quay.io/pypa/manylinux_2_28_x86_64
    timeout-minutes: 15
    strategy:
      matrix:
        python: [cp310-cp310, cp314-cp314]
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: |
          /opt/python/${{ matrix.python }}/bin/python -m venv venv
          venv/bin/pip install --only-binary :all: ./*.whl
          venv/bin/python -m fastattn
