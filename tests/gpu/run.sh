#!/usr/bin/env bash
# Checks and measures pipesplit on this host's GPU, from the folder that pack.sh made. It needs bash, coreutils, awk,
# the NVIDIA driver, cuBLAS and NCCL.
# usage: run [kernels] [cases] [nccl] [bench]
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")" || exit 1
export PIPESPLIT_MODULE_PATH=$PWD LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$PWD/lib
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
gpus=$(nvidia-smi -L 2>/dev/null | awk '/^GPU/ { n++ } END { print n + 0 }')
failures=0
LIMIT_SECONDS=470

# Whatever hangs, the whole run ends in time.
limited() { ((SECONDS < LIMIT_SECONDS)) && timeout -k 5 $((LIMIT_SECONDS - SECONDS)) "$@"; }

# check TITLE COMMAND...
check() {
  if "${@:2}" >"$scratch/log" 2>&1; then
    echo "ok      $1"
  else
    echo "FAILED  $1"
    tail -n 20 "$scratch/log"
    failures=$((failures + 1))
  fi
}

# ranks COUNT COMMAND...: one process a rank. NCCL refuses two ranks on one GPU of one host, so where GPUs are too few,
# each rank poses as a host, and they talk over the loopback interface.
ranks() {
  local store rank pids=() status=0
  store=$(mktemp -d -p "$scratch")
  for ((rank = 0; rank < $1; rank++)); do
    (
      export RANK=$rank WORLD_SIZE=$1 LOCAL_RANK=$rank PIPESPLIT_STORE=$store NCCL_SOCKET_IFNAME=lo
      ((gpus >= $1)) || export LOCAL_RANK=0 NCCL_HOSTID=pipesplit-$rank NCCL_NET=Socket
      limited "${@:2}"
    ) &
    pids+=($!)
  done
  for rank in "${pids[@]}"; do wait "$rank" || status=1; done
  return $status
}

# run_on TRANSPORT RANKS ARGUMENT...
run_on() {
  local launcher=(limited)
  [[ $1 == threads ]] || launcher=(ranks "$2")
  "${launcher[@]}" ./pipesplit run --device cuda --transport "$1" --pp "$2" --timeout 60 --json "${@:3}"
}

field() { awk -v key="\"$1\":" '{ for (i = 1; i < NF; i++) if (index($i, key)) { gsub(/[,}]/, "", $(i + 1)); print $(i + 1) } }'; }

# train CASE TRANSPORT RANKS NAME: leaves NAME.losses and NAME.safetensors.
train() {
  local data=(--data random)
  [[ ! -f $1/data.safetensors ]] || data=(--data "$1/data.safetensors" --weights "$1/weights.safetensors")
  run_on "$2" "$3" "$1/program.pir" --micro-batches 8 --steps 3 "${data[@]}" --save "$4.safetensors" |
    field loss >"$4.losses"
}

reaches_expected() {
  local whole=$scratch/${1##*/}
  train "$1" threads 1 "$whole" && ./check_weights "$whole.safetensors" "$1/expected.safetensors" &&
    paste "$whole.losses" "$1/losses.txt" |
    awk '{ print } NF != 2 || $1 !~ /^-?[0-9]/ || ($1 - $2) ^ 2 > 1e-10 { bad = 1 } END { exit bad || NR != 3 }'
}

digest() { cat "$1.losses" "$1.safetensors" | sha256sum; }

# same_bits CASE TRANSPORT RANKS
same_bits() {
  local whole=$scratch/${1##*/}
  [[ -f $whole.safetensors ]] || train "$1" threads 1 "$whole" || return
  train "$@" "$scratch/split" && [[ $(digest "$scratch/split") == "$(digest "$whole")" ]]
}

kernels() {
  check "kernels" limited ./check_device
  check "process groups over threads" limited ./check_group threads 3 cuda 60 group
}

cases() {
  local case stages
  for case in cases/*; do
    check "$case reaches its expected values" reaches_expected "$case"
    for stages in 2 3 4; do check "$case, $stages threads: same bits" same_bits "$case" threads $stages; done
  done
}

nccl() {
  check "process groups over NCCL" ranks 3 ./check_group nccl 3 cuda 120 group
  check "cases/model, 2 NCCL ranks: same bits" same_bits cases/model nccl 2
  local case
  for case in cases/{model,gpt,skip,tied}; do
    [[ ! -d $case ]] || check "$case, 4 NCCL ranks: same bits" same_bits "$case" nccl 4
  done
}

# measure PROGRAM TRANSPORT RANKS TF32: the median of the steps after the first three.
measure() {
  local median
  median=$(PIPESPLIT_TF32=$4 run_on "$2" "$3" "$1" --micro-batches 8 --steps 14 --data random 2>"$scratch/log" |
    field seconds | tail -n +4 | sort -g | awk 'NR == 6 { printf "%.2f", 1000 * $1 }') || median=
  [[ -n $median ]] || { failures=$((failures + 1)) && tail -n 5 "$scratch/log" >&2; }
  echo "| ${1##*/} | $2 | $3 | $4 | ${median:-FAILED} |"
}

bench() {
  printf '\n| program | transport | stages | TF32 | ms a step of 8 micro-batches |\n| --- | --- | --- | --- | --- |\n'
  local program
  for program in bench/*.pir; do
    measure "$program" threads 1 0
    measure "$program" threads 1 1
    measure "$program" threads 2 0
    measure "$program" nccl 2 0
  done
}

parts=("$@")
(($#)) || parts=(kernels cases nccl bench)
for part in "${parts[@]}"; do
  [[ $part =~ ^(kernels|cases|nccl|bench)$ ]] || { echo "usage: run [kernels] [cases] [nccl] [bench]" >&2 && exit 2; }
done
# A missing driver, GPU or library is said once, and ends the run.
run_on threads 1 cases/model/program.pir --steps 1 --data random >/dev/null || exit 1
for part in "${parts[@]}"; do "$part"; done
echo
echo "$failures failed, in $SECONDS seconds"
((failures == 0))
