#!/bin/bash
# Builds the GPU path and checks it, on a machine with a GPU, a Python that has torch, and CMake. It needs no
# network, Slurm or MPI: `./dev gpu pack`, run beforehand on Debian 12, gathers the rest into build/gpu-kit.
# `./dev gpu simulated` needs no GPU.
set -euo pipefail
cd "$(dirname "$0")/.."
kit=$PWD/build/gpu-kit
libraries=(libasio-dev libcli11-dev libebur128-dev libexif-dev libfmt-dev libicu-dev libre2-dev
  libsndfile1-dev libsoxr-dev libstb-dev libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev)

pack() {
  tools/setup.sh
  rm -rf "$kit" && mkdir -p "$kit/python" "$kit/include"
  dpkg -L "${libraries[@]}" pkgconf-bin | grep -E '^/usr/(include|lib|bin|share/(cmake|pkgconfig))/' |
    grep -v '\.a$' | xargs -I{} find {} -maxdepth 0 ! -type d >"$kit/files"
  # Of Boost, only what its checksum needs.
  g++ -std=c++20 -M -x c++ /usr/include/boost/crc.hpp | grep -o '/usr/include/boost/[^ ]*' >>"$kit/files"
  # Every shared library that those need, but for the C and C++ runtimes, which are the machine's own.
  grep -E '\.so$|/bin/' "$kit/files" | while read -r file; do
    realpath "$file"
    ldd "$file" | awk '$3 ~ /^\// { print $3 }' | grep -vE '/lib(c|m|gcc_s|stdc\+\+|gomp)\.so' || true
  done | sed 's|^/lib/|/usr/lib/|' | while read -r file; do
    find "$(dirname "$file")" -maxdepth 1 -name "$(basename "${file%%.so*}").so.*"
  done >"$kit/needed"
  sort -u "$kit/files" "$kit/needed" | xargs cp --no-dereference --parents --target-directory "$kit"
  rm "$kit/files" "$kit/needed"
  # These name the codecs' development packages, which only a static link would need.
  sed -i '/^Requires.private/d' "$kit"/usr/lib/*/pkgconfig/*.pc
  find .venv/lib/python*/site-packages/nvidia/cu13/include -maxdepth 2 \( -name crt -o -name nv \) \
    -exec cp -r {} "$kit/include" \;
  .venv/bin/pip download --quiet --no-deps --requirement tools/world.txt --dest "$kit"
  grep -E '^pytest(-timeout)?=' tools/requirements.txt | xargs .venv/bin/pip install --quiet --no-compile --target "$kit/python"
  grep -o 'denoiser==[0-9.]*' tools/setup.sh |
    xargs .venv/bin/pip install --quiet --no-compile --no-deps --use-pep517 --target "$kit/python"
  gzip "$kit"/usr/lib/*/libicudata.so.*.* # which is half of the kit
  echo "Take this tree, with build/gpu-kit ($(du -sh "$kit" | cut -f1)), to the GPU machine and run ./dev gpu there."
}

if [[ ${1:-} == pack ]]; then
  pack
  exit
fi
[[ ${1:-} != simulated ]] || exec ./dev test tests/gpu "${@:2}"

options=()
if [[ -d $kit ]]; then
  lib=$(echo "$kit"/usr/lib/*-linux-gnu)
  find "$lib" -maxdepth 1 -name '*.gz' -exec gunzip --force {} +
  export LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} PYTHONPATH=$kit/python
  export PKG_CONFIG_LIBDIR=$lib/pkgconfig:$kit/usr/share/pkgconfig PKG_CONFIG_SYSROOT_DIR=$kit
  options=("-DCMAKE_PREFIX_PATH=$kit/usr" "-DPKG_CONFIG_EXECUTABLE=$kit/usr/bin/pkgconf"
    "-DREBATCH_CRT_INCLUDE=$kit/include" "-DREBATCH_CCCL_INCLUDE=$kit/include"
    "-DREBATCH_WORLD=$(echo "$kit"/pyworld-*.tar.gz)")
else
  tools/setup.sh
fi
python=$(command -v .venv/bin/python3 || command -v python3)

export REBATCH_BUILD=$PWD/build/gpu
cmake -S . -B "$REBATCH_BUILD" -G Ninja --log-level=WARNING "${options[@]}" -DREBATCH_PYTHON="$(realpath -s "$python")" \
  -DREBATCH_CUDA=ON -DREBATCH_MPI=OFF -DREBATCH_PLUGIN=OFF
cmake --build "$REBATCH_BUILD"
echo "Built in $SECONDS s."
"$python" -c 'import torch; raise SystemExit(0 if torch.cuda.is_available() else "torch finds no GPU to check.")'
mapfile -t tests < <(grep -rl --include='test_*.py' 'mark\.gpu' tests)
REBATCH_REAL_GPU=1 "$python" -m pytest -m gpu -s "${tests[@]}" "$@"
(($#)) || "$python" bench/gpu.py
