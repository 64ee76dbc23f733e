#include "runtime/cuda/ledger.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ir/base/file.h"

enum { MOST_UNREAD = 512 }; /* so the host stays ahead of the GPU, and its delays are not in the times */

typedef struct stopwatch {
  cudaEvent_t start, end;
  ledger_line *line; /* NULL once it has been read */
} stopwatch;

struct ledger {
  FILE *file;
  void *stream;
  ledger_line *lines;
  stopwatch watches[MOST_UNREAD];
  int next;
};

/* A fault of the GPU is reported by the device, when it next waits. */
static void read_stopwatch(stopwatch *w) {
  float milliseconds = 0;
  if (w->line && cudaEventSynchronize(w->end) == cudaSuccess &&
      cudaEventElapsedTime(&milliseconds, w->start, w->end) == cudaSuccess)
    w->line->seconds += milliseconds / 1e3;
  w->line = NULL;
}

static void close_ledger(void *resource) {
  ledger *l = resource;
  for (int i = 0; i < MOST_UNREAD; i++) read_stopwatch(&l->watches[i]);
  for (const ledger_line *line = l->lines; line; line = line->next)
    fprintf(l->file, "%s\t%s\t%" PRId64 "\t%.0f\t%.0f\t%.0f\n", line->op, line->kernel, line->runs,
            line->bytes, line->flops, line->seconds * 1e9);
  fclose(l->file);
}

ledger *ledger_open(arena *a, void *stream) {
  const char *path = getenv("PIPESPLIT_KERNEL_TIMES");
  if (!path || !*path) return NULL;
  ledger *l = arena_alloc(a, 1, sizeof *l);
  l->stream = stream;
  for (int i = 0; i < MOST_UNREAD; i++)
    l->watches[i] = (stopwatch){create_timing_event(a), create_timing_event(a), NULL};
  if (!(l->file = fopen(path, "ae"))) fail_for_file(a->context, "write the kernels' times to", path);
  setvbuf(l->file, NULL, _IOLBF, 0); /* all ranks may share the file */
  arena_defer(a, close_ledger, l);
  return l;
}

void ledger_begin(ledger *l) {
  read_stopwatch(&l->watches[l->next]);
  cudaEventRecord(l->watches[l->next].start, l->stream);
}

void ledger_end(ledger *l, ledger_line *line, double bytes, double flops) {
  cudaEventRecord(l->watches[l->next].end, l->stream);
  l->watches[l->next].line = line;
  l->next = (l->next + 1) % MOST_UNREAD;
  if (!line->runs++) {
    line->next = l->lines;
    l->lines = line;
  }
  line->bytes += bytes;
  line->flops += flops;
}
