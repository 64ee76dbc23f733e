#!/usr/bin/env bash
# Does with the bundle what a GPU host would, with flex, bison, pkg-config and MPI hidden, and with no GPU.
set -euo pipefail
if ! grep -q 'NCCL_LIBRARY:FILEPATH=/' build/CMakeCache.txt || [[ -e /dev/nvidiactl ]]; then
  echo "skipped: the rehearsal needs the CUDA toolkit and NCCL, and no driver" && exit
fi
(($(stat -c %s build/gpu-bundle.tar.gz) < 64 << 20))
host=$(mktemp -d)
trap 'rm -rf "$host"' EXIT
tar --extract --file build/gpu-bundle.tar.gz --directory "$host"

mkdir "$host/bin"
IFS=: read -ra folders <<<"$PATH"
for folder in "${folders[@]}"; do cp -sn "$folder"/* "$host/bin" 2>/dev/null || true; done
rm -f "$host"/bin/{flex*,lex,bison*,yacc,mpi*,ompi*,pkg-config,pkgconf,*-pkg-config,*-pkgconf,apt*,git,nvcc}
# CMake also looks in the system's folders. An unoptimised build is enough to find that there is no driver.
printf 'set(CMAKE_DISABLE_FIND_PACKAGE_%s ON)\n' FLEX BISON PkgConfig MPI >"$host/hidden.cmake"
CUDAToolkit_ROOT=$(sed -n 's,^CUDAToolkit_BIN_DIR:PATH=\(.*\)/bin$,\1,p' build/CMakeCache.txt) PATH=$host/bin \
  CMAKE_TOOLCHAIN_FILE=$host/hidden.cmake CMAKE_BUILD_TYPE=None "$host/pipesplit/tools/dev" gpu-test && exit 1
grep -q 'no NVIDIA driver was found' "$host/pipesplit/build-gpu/report.md"
