#!/usr/bin/env bash
# Splits gpt.pir in two, shows its schedule, and trains it on this project's docs and sources.
# usage: examples/demo.sh PIPESPLIT FOLDER
set -euo pipefail
pipesplit=$1 folder=$2 root=$(realpath --relative-to=. "$(dirname "${BASH_SOURCE[0]}")/..")

step() {
  printf '\n$ pipesplit %s\n' "$*"
  "$pipesplit" "$@"
}

mkdir -p "$folder"
cat "$root"/README.md "$root"/docs/*.md "$root"/ir/*.[ch] "$root"/passes/*.[ch] >"$folder/text.txt"
step split "$root/examples/gpt.pir" --pp 2 --micro-batches 8 -o "$folder/plan.json"
step verify "$folder/plan.json"
step show "$folder/plan.json"
step run "$folder/plan.json" --tokens "$folder/text.txt" --steps 200 --save "$folder/weights.safetensors"
