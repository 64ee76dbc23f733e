#!/usr/bin/env bash
# Gathers everything that run.sh needs into one folder, which can be copied to a GPU host.
# usage: tests/gpu/pack.sh BUILD FOLDER
set -euo pipefail
build=$1 folder=$2 root=$(dirname "${BASH_SOURCE[0]}")/../..
shared=${PIPESPLIT_SHARED:-$root/../shared}
modules=${PIPESPLIT_MODULE_PATH:-$build}

for module in cuda nccl; do
  [[ -f $modules/pipesplit-$module.so ]] && continue
  echo "error: the $module module was not built; it needs the CUDA toolkit and NCCL (see docs/gpu.md)" >&2
  exit 1
done

rm -rf "$folder"/{lib,cases,bench}
mkdir -p "$folder"/{lib,cases/model,bench}
cp "$build/pipesplit" "$build"/tests/gpu/check_{device,weights} "$build/tests/comm/check_group" \
  "$modules"/pipesplit-{cuda,nccl}.so "$folder"
cp "$root/tests/gpu/run.sh" "$folder/run"
# The C library and NVIDIA's must be the host's own.
ldd "$folder/pipesplit" "$folder"/check_* | awk '$1 ~ /^lib(cjson|cmocka|xxhash)/ { print $3 }' | sort -u |
  xargs cp -t "$folder/lib"

# What the CPU computes here is what the GPU must come close to there.
model=$folder/cases/model
cp "$root/tests/gpu/model.pir" "$model/program.pir"
"$build/pipesplit" run "$model/program.pir" --micro-batches 8 --steps 3 --data random --json \
  --save "$model/expected.safetensors" 2>/dev/null | sed 's/.*"loss": \([^,]*\),.*/\1/' >"$model/losses.txt"

for expected in "$shared"/cases/*/expected.json; do
  [[ -f $expected ]] || continue
  source=${expected%/*}
  mkdir "$folder/cases/${source##*/}"
  cp --no-preserve=mode "$source"/*.{pir,safetensors} "$folder/cases/${source##*/}"
  tr -d ' \n' <"$expected" | sed 's/.*"losses":\[\([^]]*\)\].*/\1\n/' | tr , '\n' >"$folder/cases/${source##*/}/losses.txt"
done

for program in "$root/examples/gpt.pir" "$shared"/bench/*.pir; do
  [[ ! -f $program ]] || cp --no-preserve=mode "$program" "$folder/bench"
done
