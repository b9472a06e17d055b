# Runs .ci/run. GitHub's runners have no GPU, so the kernels compile and their tests skip.
name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  tests:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    env:
      CCACHE_DIR: /var/cache/ccache
      # The compilers are installed anew for each run.
      CCACHE_COMPILERCHECK: content
    steps:
      # Without git, the checkout would not be a repository.
      - name: Install Debian's packages
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates curl git python3-venv zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      # For Julia and actionlint.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - name: Make a CUDA Toolkit of NVIDIA's Python packages
        run: |
          python3 -m venv /opt/pip
          /opt/pip/bin/pip install --quiet --no-cache-dir --target /opt/cuda \
            'cuda-toolkit[cccl,crt,cublas,cudart,curand,nvcc,nvtx,nvvm]==13.0.2'
          mv /opt/cuda/nvidia/cu13 /usr/local/cuda
          ln -s lib /usr/local/cuda/lib64
          ln -s libcudart.so.13 /usr/local/cuda/lib/libcudart.so
          echo /usr/local/cuda/bin >>"$GITHUB_PATH"
      - uses: actions/cache@v4
        with:
          path: ${{ env.CCACHE_DIR }}
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: bash .ci/run
