#include "passes/planner/layers.h"

#include <stdlib.h>
#include <string.h>

enum { NO_LAYER = -1 };

static long layer_of(const char *name) {
  char *end;
  long number = strtol(name + strcspn(name, "0123456789"), &end, 10);
  return *end == '.' ? number : NO_LAYER;
}

bool *find_layer_starts(arena *a, const module *m) {
  bool *starts = NULL;
  long layer = NO_LAYER;
  for (int i = 0; i < m->op_count; i++) {
    for (int k = 0; k < m->ops[i].arg_count; k++) {
      int v = op_args(m, &m->ops[i])[k];
      if (v == NO_VALUE || value_op(m, v)->kind != OP_PARAM || layer_of(m->values[v].name) == layer) continue;
      if (!starts) starts = arena_alloc(a, (size_t)m->op_count, sizeof *starts);
      starts[i] = true;
      layer = layer_of(m->values[v].name);
    }
  }
  return starts;
}

static int *read_counts(arena *a, const char *text, int stage_count) {
  int *counts = arena_ints(a, (size_t)stage_count, 0);
  const char *next = text;
  for (int s = 0; s < stage_count; s++) {
    char *end;
    long count = strtol(next, &end, 10);
    bool is_last = s == stage_count - 1;
    if (end == next || *end != (is_last ? '\0' : ',') || count < (s && !is_last) || count > 1 << 16)
      fail(a->context, PS_ERROR_USAGE,
           "--layers is '%.100s', but needs a number for each of the %d stages, parted by commas; only the "
           "first and the last may be 0",
           text, stage_count);
    counts[s] = (int)count;
    next = end + 1;
  }
  return counts;
}

void mark_layers(arena *scratch, module *m, const char *counts, int stage_count) {
  const int *layers = read_counts(scratch, counts, stage_count);
  const bool *starts = find_layer_starts(scratch, m);
  int64_t found = -1, given = 0; /* the head has a start too */
  for (int s = 0; s < stage_count; s++) given += layers[s];
  for (int i = 0, stage = 0, left = layers[0]; i < m->op_count; i++) {
    if (!starts[i]) continue;
    if (!left && stage + 1 < stage_count) left = layers[m->ops[i].stage = ++stage];
    left--;
    found++;
  }
  if (found != given)
    fail(scratch->context, PS_ERROR_USAGE, "--layers adds up to %lld, but the model has %lld",
         (long long)given, (long long)found);
}
