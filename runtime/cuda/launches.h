/* An op on the GPU is a list of launches, worked out once. docs/gpu.md shows how to add one. */
#ifndef RUNTIME_CUDA_LAUNCHES_H
#define RUNTIME_CUDA_LAUNCHES_H

#include "runtime/cuda/cuda_device.h"

enum { IN_WORKSPACE = -1 };

typedef struct cuda_launch {
  /* Returns NULL, or what went wrong. */
  const char *(*issue)(const cuda_device *d, const struct cuda_launch *launch, kernel_buffers *buffers);
  const void *function;
  unsigned blocks, threads;
  void *settings;
  const void *table;         /* from cuda_constant; or NULL */
  int operands[MAX_BUFFERS]; /* which of the op's arguments and results each buffer is; at first, in order */
  int64_t places[MAX_BUFFERS]; /* of those that are IN_WORKSPACE instead */
  unsigned workspace_halves;
  bool only_overwrites; /* it is left out where the op adds to its output */
  /* May be NULL. Brings the settings up to date with the step and micro-batch. */
  void (*adjust)(void *settings, const void *rule, const kernel_call *call);
  const void *rule;
  /* For the ledger. `bytes` are those that it reads and writes: at first, all of the op's operands once. */
  double bytes, bytes_to_add_to, flops;
  ledger_line *line;
  struct cuda_launch *next;
} cuda_launch;

/* The op that is being prepared. */
typedef struct op_builder {
  cuda_device *device;
  arena *arena;
  const module *m;
  const op *o;
  cuda_launch **end;
} op_builder;

/* Builds the op's list with `build`. */
kernel build_launches(cuda_device *d, const module *m, const op *o, void (*build)(op_builder *b));

/* Arguments count first, then results. An op that accumulates has its state where its result would be. */
const type *operand_type(const op_builder *b, int i);
const type *output_type(const op_builder *b);
static inline double operand_bytes(const op_builder *b, int i) {
  return (double)type_bytes(operand_type(b, i));
}

/* A launch may get fewer blocks, so kernels loop, and their results must not depend on the count. */
typedef struct grid {
  int64_t blocks;
  int threads;
} grid;
grid thread_each(int64_t count);
static inline grid pack_each(int64_t count) { return thread_each((count + PACK - 1) / PACK); }
/* A block for each of `count` items, with threads to suit rows of `width`. */
grid block_each(int64_t count, int64_t width);

/* `settings` is copied. A launch on an empty grid does nothing. */
cuda_launch *add_launch(op_builder *b, const char *name, const void *settings, size_t size);
cuda_launch *add_kernel(op_builder *b, const char *name, void (*function)(void), grid shape,
                        const void *settings, size_t size);
/* The call that is never made checks that the settings are the kernel's own. */
#define ADD_KERNEL(b, function, shape, settings)              \
  ((void)(0 && (function((kernel_buffers){0}, settings), 0)), \
   add_kernel(b, #function, (void (*)(void))(function), shape, &(settings), sizeof(settings)))

void reserve_workspace(op_builder *b, int64_t bytes);
void place_in_workspace(cuda_launch *launch, int buffer, int64_t place, dtype element);
/* The first launch of a kernel that build_launches made. */
cuda_launch *first_launch(kernel built);
/* The number for check_index, on an argument that holds a `noun` for one of `limit` `things`. */
int add_index_check(op_builder *b, int arg, const char *noun, const char *things, int64_t limit);

/* Adds an innermost axis to a walk that began as WALK_START. Axes that need no division between them merge.
 */
#define WALK_START ((walk){.rank = 1, .count = 1, .dims = {1}})
void walk_add_axis(walk *w, int64_t length, int64_t first_stride, int64_t second_stride);
/* The stride in x of an axis of `whole`, which x is broadcast to. */
int64_t broadcast_stride(const type *x, const type *whole, int axis);
walk broadcast_walk(const type *first, const type *second, const type *whole);

/* Sets every element of the op's output to `bits`, unless the op is adding to it. */
cuda_launch *add_fill(op_builder *b, uint64_t bits);

#endif
