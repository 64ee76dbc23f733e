/* Runs a kernel's own source on the host, with one fibre for each thread of a block.
 *
 * A warp runs as far as it can before the next one starts, and so does a lane within its warp. Launches take
 * turns at going through blocks, warps and lanes forwards and backwards. So a kernel that lacks a barrier
 * reads too early in one order or the other. */
#ifndef TESTS_STAND_IN_FIBRES_H
#define TESTS_STAND_IN_FIBRES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct grid_place {
  unsigned x;
} grid_place;
extern struct fibre_place { grid_place thread, block, block_size, grid_size; } fibre_place;

/* `place` is the file and line, by which $STAND_IN_DROP can take one barrier out. */
void fibre_block_barrier(const char *place);
/* Waits for the warp's 32 lanes, and returns what each gave. */
const uint64_t *fibre_warp_exchange(unsigned lanes, uint64_t bits);

typedef void kernel_caller(const void *buffers, const void *settings);
void register_kernel(const void *function, const char *name, kernel_caller *call, size_t settings_size);

#pragma GCC visibility pop

typedef struct kernel_run {
  const char *name;
  kernel_caller *call;
  const void *buffers, *settings;
  unsigned blocks, threads;
  bool backwards;
} kernel_run;

/* From one thread only. */
void run_kernel(const kernel_run *run);

#ifdef __cplusplus
}
#endif
#endif
