/* The steps from one distribution of a tensor to another. Every rank derives the same ones. */
#ifndef IR_MESH_REDISTRIBUTION_H
#define IR_MESH_REDISTRIBUTION_H

#include "ir/mesh/mesh.h"

typedef enum redistribution_kind {
  REDISTRIBUTE_KEEP,       /* each rank keeps what it has of its new slice, with zeros for any rest */
  REDISTRIBUTE_FIRST_ONLY, /* the first along the axis keeps its slice, and the others have zeros */
  REDISTRIBUTE_ALL_GATHER,
  REDISTRIBUTE_ALL_REDUCE,
  REDISTRIBUTE_REDUCE_SCATTER,
  REDISTRIBUTE_ALL_TO_ALL,
  REDISTRIBUTE_EXCHANGE, /* to another mesh, by sends and receives */
} redistribution_kind;

typedef struct redistribution_step {
  redistribution_kind kind;
  int axis; /* of a step that stays on its mesh and changes one placement */
  distribution before, after;
} redistribution_step;

typedef struct redistribution_steps {
  redistribution_step *items;
  int count; /* 1 or more */
} redistribution_steps;

redistribution_steps plan_redistribution(arena *a, const distribution *from, const distribution *to);

/* Whether each rank of `to` is in `from`, and would be reduced in the same way with the same others. */
bool same_partial_terms(arena *a, const distribution *from, const distribution *to);
/* With each partial placement replicated. */
distribution distribution_reduced(const distribution *d);

static inline bool placement_shards(ps_placement p, int dim) { return p.kind == PS_SHARD && p.dim == dim; }
/* An average is a sum, divided afterwards. */
static inline ps_reduction placement_reduction(ps_placement p) {
  return p.kind == PS_PARTIAL_MAX ? PS_MAX : p.kind == PS_PARTIAL_MIN ? PS_MIN : PS_SUM;
}

#endif
