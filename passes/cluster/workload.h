/* What is to be trained, on what, and by which trainer. */
#ifndef PASSES_CLUSTER_WORKLOAD_H
#define PASSES_CLUSTER_WORKLOAD_H

#include "grammar/models/model_config.h"
#include "passes/cluster/layout.h"
#include "passes/costs/hardware.h"

typedef struct workload {
  const model_config *config;
  const char *folder; /* that holds it, if that was named; else NULL */
  const hardware *hardware;
  const char *hardware_given; /* these two as in ps_layout */
  double network_given;
  const struct trainer *trainer;
  int gpus, sequence, global_batch;
  cluster_layout fixed;
} workload;

/* What the embedding, one layer or the head adds to each GPU of its stage, in microseconds and bytes. */
typedef struct part_load {
  double forward, backward_b, backward_w; /* for a micro-batch, with the next two */
  double talk;                            /* collectives that nothing hides */
  double again;                           /* recomputation */
  double reduce_grad;                     /* once a step, beside backward */
  double gather, opt; /* once a step, after it: the traffic that nothing hides, and the update */
  double weights, gradients, optimizer;
  double saved, held; /* for a micro-batch: from forward to backward, and from backward_b to backward_w */
  double working;     /* while it runs, beside all that */
} part_load;

typedef struct state_bytes {
  double weights, gradients, optimizer;
} state_bytes;

typedef struct model_loads {
  part_load embedding, layer, head;
  part_load tie;        /* what each end of a pipeline adds for a head that is the embedding */
  part_load tied_copy;  /* and what the head then adds for its own copy */
  double message;       /* bytes between two stages */
  double transfer;      /* their time */
  double step;          /* the time that the host adds to each step */
  double job;           /* and to each forward and backward job of a pipeline */
  double fragmentation; /* the share that the allocator adds to the activations */
  bool clips;        /* by the gradients' norm, so that each rank's update waits for every rank's last job */
  bool frees_by_job; /* so backward_b has what was saved and what will be held, both at once */
  bool recomputes_stages; /* a stage keeps only its input, and remakes all that its parts save at once */
} model_loads;

typedef struct trainer {
  const char *name;
  const char *const *schedules; /* those worth searching, up to a NULL */
  int sharded_zero;             /* the level of `zero` that is searched beside 0 */
  /* Why it cannot run the value of `key`, given those before it; or NULL. */
  const char *(*objection)(const workload *w, const cluster_layout *l, layout_key key);
  /* Reads only the keys before KEY_CHUNKS. */
  model_loads (*find_loads)(arena *scratch, const workload *w, const cluster_layout *l);
  /* `layers` has each stage's count. */
  void (*write_flags)(writer *out, const workload *w, const cluster_layout *l, const int *layers);
} trainer;

extern const trainer trainer_pipesplit, trainer_megatron, trainer_torchtitan;

static inline int micro_batches_of(const workload *w, const cluster_layout *l) {
  return w->global_batch / l->dp / l->micro_batch_size;
}

/* How many keys a query sees, on average over the positions and layers. */
double keys_in_sight(const workload *w);
/* Of the products in a step, forward and backward, with no recomputation. */
double model_flops(const workload *w);
/* Adds `count` of the part. Its working memory is not summed: parts run in turn. */
void add_part(part_load *sum, const part_load *part, double count);

#endif
