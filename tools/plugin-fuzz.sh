#!/bin/bash
# Fuzzes the plugin's parsers under AddressSanitizer and UndefinedBehaviorSanitizer. Needs clang and its runtime.
#   plugin-fuzz.sh [SECONDS]   [60]; the corpus and any failing input stay in build/plugin-fuzz
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
build=${REBATCH_BUILD:-build}/plugin-fuzz

cmake -G Ninja -B "$build" -DREBATCH_LAUNCHER=OFF -DREBATCH_TRAINERS=OFF -DREBATCH_TESTS=ON \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
  -DCMAKE_CXX_FLAGS='-O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
cmake --build "$build" --target plugin_fuzz

mkdir -p "$build/corpus"
count=0
while IFS= read -r seed; do
  count=$((count + 1))
  printf %s "${seed//|/$'\n'}" >"$build/corpus/seed-$count"
done <tests/spank_plugin/parser_seeds.txt
"$build/tests/plugin_fuzz" -max_total_time="${1:-60}" -verbosity=0 -print_funcs=0 -print_final_stats=1 \
  -artifact_prefix="$build/" "$build/corpus"
