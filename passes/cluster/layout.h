/* One way to spread a model over a cluster. */
#ifndef PASSES_CLUSTER_LAYOUT_H
#define PASSES_CLUSTER_LAYOUT_H

#include "ir/base/writer.h"
#include "passes/schedules/schedules.h"

/* In the order in which the search settles them. */
typedef enum layout_key {
  KEY_TP,
  KEY_PP,
  KEY_DP,
  KEY_EP,
  KEY_MICRO_BATCH_SIZE,
  KEY_RECOMPUTE,
  KEY_ATTENTION,
  KEY_SEQUENCE_PARALLEL,
  KEY_ZERO,
  KEY_CHUNKS, /* this and the next only arrange the layers, and leave their costs alone */
  KEY_SCHEDULE,
  KEY_CUTS,
  KEY_COUNT
} layout_key;

enum { OPEN = -1 };
enum { RECOMPUTE_NONE, RECOMPUTE_SELECTIVE, RECOMPUTE_FULL };
enum { ATTENTION_FLASH, ATTENTION_PLAIN };
enum { CUTS_EVEN, CUTS_BALANCED };

typedef union cluster_layout {
  int values[KEY_COUNT];
  struct {
    int tp, pp, dp, ep, micro_batch_size, recompute, attention, sequence_parallel, zero, chunks;
    int schedule; /* its place in named_schedules */
    int cuts;
  };
} cluster_layout;

/* From "pp=8,recompute=full", or NULL. The other keys are OPEN. */
cluster_layout read_fixed_keys(arena *a, const char *text);
const char *key_name(layout_key key);
/* As it is spelled there. */
const char *key_value(arena *a, const cluster_layout *l, layout_key key);
/* As members of a JSON object. */
void write_layout_keys(arena *a, writer *out, const cluster_layout *l);

static inline const named_schedule *schedule_of(const cluster_layout *l) {
  return named_schedules[l->schedule];
}
static inline int stage_count_of(const cluster_layout *l) { return l->pp * l->chunks; }

#endif
