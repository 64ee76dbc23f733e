#include "runtime/cpu/device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "ir/base/memory_map.h"
#include "runtime/cpu/blas.h"
#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/pool.h"

enum { MAX_THREADS = 1024, HUGE_PAGE = 2 << 20 };

static device *open_cpu(arena *a, __attribute__((unused)) int ordinal, int threads) {
  if (threads > MAX_THREADS)
    fail(a->context, PS_ERROR_INPUT, "a rank may have at most %d threads, not %d", MAX_THREADS, threads);
  cpu_device *d = arena_alloc(a, 1, sizeof *d);
  d->base = (device){.table = &cpu_device_table, .arena = a};
  const instruction_set *chosen = choose_instruction_set(a->context);
  d->routines = chosen->routines;
  d->words = chosen->words;
  d->base.kind = arena_format(a, "cpu %s, pipesplit %s", chosen->name, PIPESPLIT_VERSION);
  if (d->routines == &portable_routines) {
    d->blas = blas_open(a);
    d->base.kind = arena_format(a, "%s, %s", d->base.kind, blas_description(d->blas));
  }
  d->threads = (int)larger(threads, 1);
  d->pool = d->threads > 1 ? pool_open(a, d->threads) : NULL;
  return &d->base;
}

void cpu_reserve(cpu_device *d, int64_t shared_bytes, int64_t scratch_bytes) {
  if (shared_bytes > MAX_TENSOR_BYTES || scratch_bytes > MAX_TENSOR_BYTES)
    fail(d->base.arena->context, PS_ERROR_MEMORY,
         "out of memory: a kernel needs over 2^48 bytes of workspace");
  d->shared_bytes = larger(d->shared_bytes, round_up(shared_bytes, BUFFER_ALIGNMENT));
  d->scratch_bytes = larger(d->scratch_bytes, round_up(scratch_bytes, BUFFER_ALIGNMENT));
  d->base.workspace_bytes = d->shared_bytes + d->threads * d->scratch_bytes;
}

typedef struct mapping {
  void *start;
  size_t bytes;
} mapping;

static void unmap(void *resource) {
  const mapping *pages = resource;
  munmap(pages->start, pages->bytes);
}

/* Zeroed pages straight from the system: each is first touched by the thread that uses it, and they are huge
 * where that is on offer, since a step sweeps far more memory than small pages' address cache covers. */
static char *map_pages(arena *a, int64_t bytes) {
  mapping *pages = arena_alloc(a, 1, sizeof *pages);
  pages->bytes = (size_t)bytes + HUGE_PAGE;
  pages->start = mmap(NULL, pages->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages->start == MAP_FAILED)
    fail(a->context, PS_ERROR_MEMORY, "out of memory: could not allocate %" PRId64 " bytes", bytes);
  arena_defer(a, unmap, pages);
  char *aligned = (char *)pages->start + -(uintptr_t)pages->start % HUGE_PAGE;
#ifdef MADV_HUGEPAGE
  madvise(aligned, (size_t)bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
  return aligned;
}

static void *start_cpu(device *d, int64_t bytes) {
  char *memory = map_pages(d->arena, d->workspace_bytes + bytes);
  cpu_of(d)->workspace = memory;
  return memory + d->workspace_bytes;
}

static void copy(__attribute__((unused)) device *d, void *to, const void *from, size_t bytes) {
  if (bytes) memcpy(to, from, bytes);
}

static void synchronize(__attribute__((unused)) device *d) {}

const device_table cpu_device_table = {.name = "cpu",
                                       .supports = cpu_supports,
                                       .open = open_cpu,
                                       .prepare = cpu_prepare,
                                       .start = start_cpu,
                                       .copy_in = copy,
                                       .copy_out = copy,
                                       .synchronize = synchronize};

/* x86 takes a hundred times longer over a subnormal result, and optimizer moments decay into them. So kernels
 * flush such results to zero, whatever the caller's own settings. */
#ifdef __x86_64__
static unsigned enter_float_mode(void) {
  unsigned callers = _mm_getcsr();
  _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | (callers & _MM_EXCEPT_MASK));
  return callers;
}
static void leave_float_mode(unsigned callers) { _mm_setcsr(callers); }
#else
static unsigned enter_float_mode(void) { return 0; }
static void leave_float_mode(__attribute__((unused)) unsigned callers) {}
#endif

typedef struct batch {
  const kernel_call *call;
  const void *settings;
  item_function *each;
} batch;

static void run_items(const void *context, int thread, int64_t first, int64_t end) {
  const batch *b = context;
  const cpu_device *d = cpu_of(b->call->device);
  work w = {b->settings, b->call,      b->call->data,
            d->routines, d->workspace, d->workspace + d->shared_bytes + thread * d->scratch_bytes};
  unsigned callers = enter_float_mode();
  for (int64_t item = first; item < end; item++) b->each(&w, item);
  leave_float_mode(callers);
}

void cpu_for_each(const kernel_call *call, const void *settings, item_function *each, int64_t items) {
  batch b = {call, settings, each};
  struct pool *helpers = cpu_of(call->device)->pool;
  if (helpers && items > 1)
    pool_run(helpers, run_items, &b, items);
  else
    run_items(&b, 0, 0, items);
}

kernel cpu_kernel(cpu_device *d, bool (*run)(const void *, const kernel_call *), const void *settings,
                  size_t size) {
  return (kernel){run, arena_copy(d->base.arena, settings, 1, size)};
}

typedef struct item_kernel {
  item_function *each;
  int64_t items;
  const void *settings;
} item_kernel;

static bool run_item_kernel(const void *settings, const kernel_call *call) {
  const item_kernel *k = settings;
  cpu_for_each(call, k->settings, k->each, k->items);
  return true;
}

kernel cpu_item_kernel(cpu_device *d, item_function *each, int64_t items, const void *settings, size_t size) {
  item_kernel k = {each, items, arena_copy(d->base.arena, settings, 1, size)};
  return cpu_kernel(d, run_item_kernel, &k, sizeof k);
}
