/* With $PIPESPLIT_KERNEL_TIMES, a device times its launches, and adds a line for each to that file when it
 * closes. */
#ifndef RUNTIME_CUDA_LEDGER_H
#define RUNTIME_CUDA_LEDGER_H

#include "runtime/cuda/gpu.h"

/* Sums over all runs of one launch. */
typedef struct ledger_line {
  const char *op, *kernel;
  int64_t runs;
  double bytes, flops, seconds;
  struct ledger_line *next;
} ledger_line;

typedef struct ledger ledger;

/* NULL where none is asked for. It closes when `a` is freed. */
ledger *ledger_open(arena *a, void *stream);
/* Round each launch. `line` lasts as long as the ledger. */
void ledger_begin(ledger *l);
void ledger_end(ledger *l, ledger_line *line, double bytes, double flops);

#endif
