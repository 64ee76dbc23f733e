/* A rank's tensors share one mapping, inside which AddressSanitizer sees no bounds. So the linker puts this
 * device in the CPU's place. It runs the CPU's kernels, each on copies of its operands of exactly their size.
 */
#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "ir/base/memory_map.h"
#include "runtime/cpu/device.h"

enum { GUARD_BYTES = 4096 };

typedef struct fenced_kernel {
  kernel inner;
  int count;
  size_t *sizes;
  void **copies;
} fenced_kernel;

static void *exact_block(size_t size) {
  void *block = memalign(BUFFER_ALIGNMENT, size);
  if (!block) abort();
  if (!size) ASAN_POISON_MEMORY_REGION(block, 1);
  return block;
}

static int first_alias(const fenced_kernel *k, const kernel_call *call, int operand) {
  int first = 0;
  while (call->data[first] != call->data[operand] || k->sizes[first] != k->sizes[operand]) first++;
  return first;
}

static bool run_fenced(const void *settings, const kernel_call *call) {
  const fenced_kernel *k = settings;
  for (int i = 0; i < k->count; i++) {
    int first = first_alias(k, call, i);
    k->copies[i] =
        first < i ? k->copies[first] : memcpy(exact_block(k->sizes[i]), call->data[i], k->sizes[i]);
  }
  kernel_call on_copies = *call;
  on_copies.data = k->copies;
  bool done = k->inner.run(k->inner.settings, &on_copies);
  for (int i = 0; i < k->count; i++) {
    if (first_alias(k, call, i) < i) continue;
    /* Another rank may be reading an argument that is being sent. */
    if (memcmp(call->data[i], k->copies[i], k->sizes[i]) != 0)
      memcpy(call->data[i], k->copies[i], k->sizes[i]);
    free(k->copies[i]);
  }
  return done;
}

static kernel prepare_fenced(device *d, const module *m, const op *o) {
  int count = o->arg_count + o->result_count;
  fenced_kernel k = {cpu_device_table.prepare(d, m, o), count,
                     arena_alloc(d->arena, (size_t)count, sizeof *k.sizes),
                     arena_alloc(d->arena, (size_t)count, sizeof *k.copies)};
  for (int i = 0; i < count; i++)
    k.sizes[i] =
        (size_t)type_bytes(i < o->arg_count ? arg_type(m, o, i) : result_type(m, o, i - o->arg_count));
  return (kernel){run_fenced, arena_copy(d->arena, &k, 1, sizeof k)};
}

static void lift_guard(void *guard) { ASAN_UNPOISON_MEMORY_REGION(guard, GUARD_BYTES); }

/* The CPU's own arena follows its workspace, and serves as the guard of that. */
static void *start_fenced(device *d, int64_t bytes) {
  void *guard = cpu_device_table.start(d, GUARD_BYTES);
  arena_defer(d->arena, lift_guard, guard);
  ASAN_POISON_MEMORY_REGION(guard, GUARD_BYTES);
  void *block = memset(exact_block((size_t)bytes), 0, (size_t)bytes);
  arena_defer(d->arena, free, block);
  return block;
}

static device *open_fenced(arena *a, int ordinal, int threads);

const device_table *fenced_table(arena *a, const char *name) __asm__("__wrap_device_table_named");
const device_table *fenced_table(arena *a, __attribute__((unused)) const char *name) {
  device_table *table = arena_copy(a, &cpu_device_table, 1, sizeof *table);
  table->open = open_fenced;
  table->prepare = prepare_fenced;
  table->start = start_fenced;
  return table;
}

static device *open_fenced(arena *a, int ordinal, int threads) {
  device *d = cpu_device_table.open(a, ordinal, threads);
  d->table = fenced_table(a, "cpu");
  return d;
}
