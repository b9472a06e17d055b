#!/usr/bin/env bash
# Usage: tools/dist.sh [FOLDER]
# Builds the committed HEAD's sdist, and from that a manylinux_2_28 wheel with the GPU kernels, into
# FOLDER or dist/. It needs x86-64 Linux, git, Python 3.10 and micromamba: the compilers come from
# conda-forge and from NVIDIA's Python packages. FASTATTN_CUDA=OFF or CMAKE_ARGS give a quicker
# wheel for a trial.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
out=$(realpath -m "${1:-$root/dist}")
# The same folders each time let ccache serve a second run.
work=$root/build/dist
platform=manylinux_2_28_x86_64

fail() {
  echo "tools/dist.sh: $*" >&2
  exit 1
}

[[ $(uname -sm) == "Linux x86_64" ]] || fail "this is $(uname -sm), but must be Linux x86_64"
type -p micromamba >/dev/null || fail "micromamba is not on the PATH"
git -C "$root" diff --quiet HEAD || echo "tools/dist.sh: leaving out uncommitted changes" >&2

mkdir -p "$work" "$out"
cd "$work"
rm -rf source unpacked environment built repaired

# GCC with the headers and libraries of glibc 2.28, whatever this machine has.
if [[ ! -e gcc/ready ]]; then
  rm -rf gcc
  micromamba create --quiet --yes --prefix "$work/gcc" --override-channels --channel conda-forge \
    gxx_linux-64=12.4 sysroot_linux-64=2.28
  # It would write its own folder into the search path of all that it links.
  sed -i 's/%{!static:-rpath [^}]*}//' gcc/lib/gcc/*/*/specs
  touch gcc/ready
fi
python3 -m venv tools
tools/bin/pip install --quiet auditwheel==6.8.2 build==1.6.1 patchelf==0.19.3.0

compilers=$work/gcc/bin/x86_64-conda-linux-gnu
unset CFLAGS CPPFLAGS CXXFLAGS CUDAFLAGS CUDACXX CPATH LIBRARY_PATH FASTATTN_LIBRARY PYTHONPATH
export PATH=$work/tools/bin:$PATH CC=$compilers-gcc CXX=$compilers-g++ CUDAHOSTCXX=$compilers-g++
# The platform's libstdc++ is older than C++20. The export list hides this copy from other code.
export LDFLAGS=-static-libstdc++
export FASTATTN_NVCC=pip SKBUILD_BUILD_DIR=build CCACHE_COMPILERCHECK=content
SOURCE_DATE_EPOCH=$(git -C "$root" log -1 --format=%ct)
export SOURCE_DATE_EPOCH

git -C "$root" archive --prefix=source/ HEAD | tar -x
python -m build --outdir built --sdist-extract-dir "$work/unpacked" \
  --env-dir "$work/environment" source
auditwheel repair --plat $platform --only-plat --wheel-dir repaired built/*.whl

# The wheel must work by itself, and look for libraries only in NVIDIA's packages beside it.
python -m venv --clear trial
trial/bin/pip install --quiet repaired/*.whl
trial/bin/python -m fastattn
for library in trial/lib/python*/site-packages/fastattn/*.so*; do
  search_path=$(patchelf --print-rpath "$library")
  [[ $search_path =~ ^(\$ORIGIN[^:]*)?$ ]] || fail "the search path of $library is $search_path"
done

cp --verbose built/*.tar.gz repaired/*.whl "$out"
