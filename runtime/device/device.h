/* A device: memory, and a kernel for each op. The interpreter sees nothing else of it.
 *
 * Work on a device runs in the order it was launched, and may finish after the call returns. A device's
 * functions fail through the context of the arena that it was opened in; a kernel's `run` does not. */
#ifndef RUNTIME_DEVICE_DEVICE_H
#define RUNTIME_DEVICE_DEVICE_H

#include "ir/module.h"

typedef struct device device;

/* What changes from one launch of a kernel to the next. */
typedef struct kernel_call {
  device *device;
  void *const *data; /* the op's arguments, then its results */
  bool accumulate;   /* for an op with TRAIT_ACCUMULATES: add to the last buffer, rather than overwrite it */
  unsigned halves;   /* which of the buffers hold bf16, as bits; a device fills this in for its own kernels */
  uint64_t seed;
  int64_t step;        /* from 1 */
  int64_t micro_batch; /* within the step, over all replicas */
} kernel_call;

typedef struct kernel {
  /* Allocates nothing. False means that it has failed, and that `failure` says why. */
  bool (*run)(const void *settings, const kernel_call *call);
  const void *settings; /* shapes and attributes, resolved once */
} kernel;

typedef struct device_table {
  const char *name;
  /* Whether `prepare` has a kernel for this op with these types. It needs no open device. Not asked of the
   * ops that the interpreter runs itself: input, param, state, output, report, send, recv, keep and take. */
  bool (*supports)(const module *m, const op *o);
  /* The device closes when `a` is freed. `ordinal` picks one of several on a host. */
  device *(*open)(arena *a, int ordinal, int threads);
  /* Raises the device's `workspace_bytes` to what the kernel needs. */
  kernel (*prepare)(device *d, const module *m, const op *o);
  /* May be NULL. Of two updates in a row, with one scale and rate and no other buffer in common, it may make
   * the earlier do both. That is then called with the buffers of both. */
  bool (*join_updates)(kernel earlier, kernel later);
  /* Called once, after the last `prepare`. Allocates the workspace, and returns a zeroed arena of `bytes`,
   * aligned to BUFFER_ALIGNMENT. */
  void *(*start)(device *d, int64_t bytes);
  /* `host` may be reused once copy_in returns, and is filled once copy_out returns. */
  void (*copy_in)(device *d, void *buffer, const void *host, size_t bytes);
  void (*copy_out)(device *d, void *host, const void *buffer, size_t bytes);
  /* May be NULL. As copy_out, for a few bytes, but `host` may be filled as late as the next `synchronize`. */
  void (*fetch)(device *d, void *host, const void *buffer, size_t bytes);
  /* NULL where buffers are host memory. Measures the bytes a microsecond that reach another rank's device. */
  double (*time_link)(device *d);
  /* Waits for all launched work, and fails if any of it did. */
  void (*synchronize)(device *d);
  /* For the threads transport (comm/streams.h); NULL if buffers are host memory. */
  const struct stream_table *streams;
} device_table;

/* Each implementation's own struct starts with this. */
struct device {
  const device_table *table;
  arena *arena;
  const char *kind; /* instruction set and library build: equal kinds give equal bits */
  void *stream; /* where its work runs, for a transport to order against; NULL if buffers are host memory */
  int64_t workspace_bytes;
  char failure[256];
};

/* For kernel_call.halves. */
static inline unsigned find_halves(const module *m, const op *o) {
  unsigned halves = 0;
  for (int i = 0; i < o->arg_count + o->result_count && i < 32; i++)
    halves |=
        (unsigned)((i < o->arg_count ? arg_type(m, o, i) : result_type(m, o, i - o->arg_count))->dtype ==
                   DTYPE_BF16)
        << i;
  return halves;
}

/* Fails for a name that is unknown, or whose module cannot be loaded. The table lives as long as `a`. */
const device_table *device_table_named(arena *a, const char *name);

#endif
