/* The CPU device, as its kernels see it. A kernel cuts its work into items, and any thread may take any
 * item. Shape alone fixes the order of every sum, so no result depends on how many threads there are. */
#ifndef RUNTIME_CPU_DEVICE_H
#define RUNTIME_CPU_DEVICE_H

#include "runtime/cpu/word_routines.h"
#include "runtime/device/device.h"

extern const device_table cpu_device_table;

typedef struct cpu_device {
  device base;
  const vector_routines *routines;
  const word_routines *words;
  const struct blas *blas; /* NULL where the routines' own products are faster */
  struct pool *pool;
  int threads;
  int64_t shared_bytes, scratch_bytes;
  char *workspace; /* the shared part, then each thread's scratch */
} cpu_device;

/* What an item of work is given. */
typedef struct work {
  const void *settings;
  const kernel_call *call;
  void *const *data;
  const vector_routines *routines;
  void *shared;  /* lasts from one cpu_for_each to the next within a kernel's run */
  void *scratch; /* this thread's own */
} work;

typedef void item_function(const work *w, int64_t item);

static inline cpu_device *cpu_of(device *d) { return (cpu_device *)d; }
static inline void *cpu_shared(const kernel_call *call) { return cpu_of(call->device)->workspace; }

/* Calls `each` for the items from 0 to `items`, on the device's threads, and waits for them. */
void cpu_for_each(const kernel_call *call, const void *settings, item_function *each, int64_t items);

void cpu_reserve(cpu_device *d, int64_t shared_bytes, int64_t scratch_bytes);

/* A kernel with a lasting copy of `settings`. */
kernel cpu_kernel(cpu_device *d, bool (*run)(const void *, const kernel_call *), const void *settings,
                  size_t size);
/* The same for a kernel that is one cpu_for_each. */
kernel cpu_item_kernel(cpu_device *d, item_function *each, int64_t items, const void *settings, size_t size);

/* About how many elements make an item: enough to hide the cost of handing it to a thread. */
enum { ITEM_ELEMENTS = 8192 };

/* A range of things, cut into items. */
typedef struct pieces {
  int64_t total, each;
} pieces;

/* Each of the `total` things has that many elements. */
static inline pieces pieces_of(int64_t total, int64_t elements) {
  return (pieces){total, divide_up(ITEM_ELEMENTS, larger(elements, 1))};
}
static inline int64_t piece_count(pieces p) { return divide_up(p.total, p.each); }
static inline int64_t piece_start(pieces p, int64_t item) { return item * p.each; }
static inline int64_t piece_end(pieces p, int64_t item) { return smaller((item + 1) * p.each, p.total); }
static inline int64_t piece_size(pieces p, int64_t item) { return piece_end(p, item) - piece_start(p, item); }

static inline float *floats(const work *w, int buffer) { return w->data[buffer]; }
static inline reals reals_in(const kernel_call *call, int buffer, int64_t at) {
  return reals_from((reals){call->data[buffer], call->halves >> buffer & 1}, at);
}
static inline reals reals_at(const work *w, int buffer, int64_t at) { return reals_in(w->call, buffer, at); }
static inline size_t bytes_in(reals r, int64_t count) { return (size_t)count * (r.is_half ? 2 : 4); }
static inline void copy_reals(const work *w, reals to, reals from, int64_t count) {
  w->routines->map(MAP_COPY, to, (map_argument){from, false}, (map_argument){from, false}, count);
}
static inline int64_t last_dim(const type *t) { return t->dims[t->rank - 1]; }
static inline int64_t row_count(const type *t) { return type_extent(t, 0, t->rank - 1); }

/* The type of an op's first result, or of the state that it adds to instead. */
static inline const type *written_type(const module *m, const op *o) {
  return op_accumulates(o) ? arg_type(m, o, o->arg_count - 1) : result_type(m, o, 0);
}

#endif
