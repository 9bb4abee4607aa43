#!/bin/bash
# Runs the plugin's tests under AddressSanitizer and UndefinedBehaviorSanitizer: the unit tests, and then
# (given root and cgroup v1) the cluster tests, with the instrumented plugin inside Slurm's own processes.
#   plugin-sanitize.sh [PYTEST OPTION]...
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
build=$(realpath -m "${REBATCH_BUILD:-build}/plugin-sanitize")

cmake -G Ninja -B "$build" -DREBATCH_LAUNCHER=OFF -DREBATCH_TRAINERS=OFF -DREBATCH_TESTS=ON \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS='-fsanitize=address,undefined -fno-sanitize-recover=all'
cmake --build "$build" --target spank_rebatch plugin_tests
"$build/tests/plugin_tests" --gtest_brief=1

# Slurm is not instrumented, so the runtimes are preloaded. Slurm leaks, so leaks are left to the unit tests.
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
chmod 1777 "$reports"
status=0
ASAN_OPTIONS=detect_leaks=0:log_path=$reports/asan UBSAN_OPTIONS=log_path=$reports/ubsan \
  LD_PRELOAD="$(c++ -print-file-name=libasan.so) libstdc++.so.6" REBATCH_BUILD=$build \
  .venv/bin/pytest --noconftest tests/spank_plugin --ignore tests/spank_plugin/test_plugin_launcher.py "$@" || status=$?
if cat "$reports"/* 2>/dev/null; then exit 1; fi
exit $status
