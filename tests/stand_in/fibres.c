#include "tests/stand_in/fibres.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "runtime/cuda/kernels/kernel.h"
#include "tests/stand_in/engine.h"

/* Stacks of an odd size keep their tops from sharing cache sets. */
enum { STACK_BYTES = (64 << 10) + 320 };

/* Callers must not count on any register that such a function seems to leave alone. */
#if __has_attribute(noipa)
#define SWITCHES __attribute__((noipa))
#else
#define SWITCHES __attribute__((noinline))
#endif

typedef enum fibre_state { READY, AT_WARP_EXCHANGE, AT_BLOCK_BARRIER, FINISHED } fibre_state;

/* ucontext only starts a fibre: its switches make a system call, and a training step has millions. */
typedef struct fibre {
  void *resume[5];
  fibre_state state;
  const char *barrier; /* the latest that it came to */
  bool started;
  unsigned exchanges;
} fibre;

struct fibre_place fibre_place;

static fibre fibres[BLOCK], scheduler;
static uint64_t offered[2][BLOCK]; /* a lane may offer again before the others have read */
static const kernel_run *running;
static const char *dropped;

static SWITCHES noreturn void resume(fibre *f) { __builtin_longjmp(f->resume, 1); }

static SWITCHES void pause_as(fibre_state state) {
  fibre *self = &fibres[fibre_place.thread.x];
  self->state = state;
  if (__builtin_setjmp(self->resume) == 0) resume(&scheduler);
}

static void be_a_thread(void) {
  for (;;) {
    running->call(running->buffers, running->settings);
    pause_as(FINISHED);
  }
}

static SWITCHES void start(unsigned thread) {
  static char *stacks;
  static ucontext_t context;
  if (!stacks)
    stacks =
        mmap(NULL, (size_t)BLOCK * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stacks == MAP_FAILED || getcontext(&context) != 0) violation("cannot start a fibre");
  context.uc_stack = (stack_t){.ss_sp = stacks + (size_t)thread * STACK_BYTES, .ss_size = STACK_BYTES};
  makecontext(&context, be_a_thread, 0);
  fibres[thread].started = true;
  setcontext(&context);
}

static SWITCHES void run_thread(unsigned thread) {
  fibre_place.thread.x = thread;
  if (__builtin_setjmp(scheduler.resume) != 0) return;
  if (!fibres[thread].started) start(thread);
  resume(&fibres[thread]);
}

void fibre_block_barrier(const char *place) {
  if (dropped && strcmp(strrchr(place, '/') + 1, dropped) == 0) return;
  fibres[fibre_place.thread.x].barrier = place;
  pause_as(AT_BLOCK_BARRIER);
}

const uint64_t *fibre_warp_exchange(unsigned lanes, uint64_t bits) {
  if (lanes != 0xffffffffU) violation("%s: only exchanges of a whole warp are modelled", running->name);
  unsigned thread = fibre_place.thread.x;
  uint64_t *round = offered[fibres[thread].exchanges++ % 2];
  round[thread] = bits;
  pause_as(AT_WARP_EXCHANGE);
  return &round[thread - thread % WARP];
}

static unsigned in_order(unsigned i, unsigned count) { return running->backwards ? count - 1 - i : i; }

static fibre_state common_state(unsigned first, unsigned count) {
  for (unsigned i = first + 1; i < first + count; i++)
    if (fibres[i].state != fibres[first].state || fibres[i].barrier != fibres[first].barrier)
      violation("%s: threads %u and %u of block %u do not reach the same barrier", running->name, first, i,
                fibre_place.block.x);
  return fibres[first].state;
}

static void run_warp(unsigned first) {
  do {
    for (unsigned lane = 0; lane < WARP; lane++) run_thread(first + in_order(lane, WARP));
  } while (common_state(first, WARP) == AT_WARP_EXCHANGE);
}

static void run_block(unsigned threads) {
  for (unsigned i = 0; i < threads; i++) {
    fibres[i].exchanges = 0;
    fibres[i].barrier = NULL;
  }
  do {
    for (unsigned warp = 0; warp < threads / WARP; warp++) run_warp(in_order(warp, threads / WARP) * WARP);
  } while (common_state(0, threads) == AT_BLOCK_BARRIER);
}

void run_kernel(const kernel_run *run) {
  running = run;
  dropped = getenv("STAND_IN_DROP");
  fibre_place.grid_size.x = run->blocks;
  fibre_place.block_size.x = run->threads;
  for (unsigned block = 0; block < run->blocks; block++) {
    fibre_place.block.x = in_order(block, run->blocks);
    run_block(run->threads);
  }
}
