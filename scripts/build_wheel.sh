#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel for x86-64 into dist/. Needs micromamba, and no compiler.
#
#   scripts/build_wheel.sh [PYTHON_VERSION]
#
# The version is that of python3, unless given. From 3.12 on, one wheel serves them all.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:-$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')}
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT

# A recent compiler, with the headers and libraries of glibc 2.28.
micromamba create --quiet --yes --prefix "$tools/env" --override-channels --channel conda-forge \
  "python=$version" pip gxx_linux-64=14 sysroot_linux-64=2.28 patchelf
export PATH=$tools/env/bin:$PATH
python -m pip install --quiet auditwheel

# The compiler would have the module look for libraries in $tools, wherever it is installed.
sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/env/lib/gcc/*/*/specs

# Its C++ library is newer than an old system's, so the module takes a private copy.
CXX=x86_64-conda-linux-gnu-g++ CXXFLAGS= \
  LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL" \
  python -m pip wheel --quiet --no-deps --wheel-dir "$tools/built" .

# This fails if the module needs anything that manylinux_2_28 does not promise.
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir dist "$tools"/built/*.whl
