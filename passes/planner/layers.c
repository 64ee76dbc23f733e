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
