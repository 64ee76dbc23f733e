/* A plan in memory. docs/plan-format.md describes the same as JSON. */
#ifndef IR_PLAN_PLAN_H
#define IR_PLAN_PLAN_H

#include "ir/module.h"
#include "ir/plan/stage_costs.h"
#include "pipesplit/plan.h"

/* In the order in which one micro-batch meets them on a stage. */
typedef enum job_type {
  JOB_RECV_FORWARD,
  JOB_FORWARD,
  JOB_SEND_FORWARD,
  JOB_RECV_BACKWARD,
  JOB_BACKWARD,
  JOB_BACKWARD_B,
  JOB_BACKWARD_W,
  JOB_SEND_BACKWARD,
  JOB_REDUCE_GRAD, /* with replicas, one a stage, with micro-batch 0; opt waits for what it starts */
  JOB_OPT,         /* one a rank, last, on the rank's first stage, with micro-batch 0 */
  JOB_TYPE_COUNT
} job_type;

typedef struct job {
  job_type type;
  int stage, micro_batch;
  int piece; /* 0; or, where its sub-program is cut for overlap, which piece it runs, from 1 */
} job;

typedef struct job_list {
  job *items;
  int count;
} job_list;

/* What the jobs of one stage and type run. Its inputs are its ops with TRAIT_TAKES. Names are shared by all
 * of a rank's sub-programs: one value per micro-batch, or one in all where it persists. */
typedef struct sub_program {
  int stage;
  job_type type;
  int piece; /* as in a job; the pieces of one sub-program follow each other */
  module *body;
  int *source_ops; /* the source program's ops that it computes, or computes the gradient of */
  int source_op_count;
} sub_program;

typedef struct rank_plan {
  int rank;
  job_list jobs;
  sub_program *programs; /* one for each stage and type in `jobs`, if the plan has programs */
  int program_count;
  const char **externals; /* named inputs that the source program itself takes from outside */
  int external_count;
  int64_t peak_bytes;              /* -1 where unknown */
  const struct memory_map *memory; /* set by verification, where all sizes are known */
} rank_plan;

typedef struct prediction {
  double makespan, span, bubble_rate;
  double on_one_stream;     /* the makespan when each rank's messages queue for one stream; 0 where unknown */
  double lower_bound;       /* on what `auto` minimised; 0 where unknown */
  double step_microseconds; /* a whole program's step, opt included; 0 for any other plan */
} prediction;

typedef enum plan_kind {
  PLAN_OF_JOBS,    /* no programs: each stage has one unnamed message to each neighbour on another rank */
  PLAN_OF_PROGRAM, /* compiled from a whole program */
  PLAN_OF_RANKS,   /* compiled from programs that each were one rank's; it may hold only some ranks */
} plan_kind;

struct ps_plan {
  arena *arena;
  plan_kind kind;
  ps_layout layout; /* with its defaults filled in */
  int stage_count;
  int *stage_rank;  /* -1 for a stage of a rank that the plan does not hold */
  rank_plan *ranks; /* in rising order */
  int rank_count;
  bool was_cut; /* its ranks' programs were made from one whole program, whose ops `source_ops` count */
  const char
      *misdescribed; /* in a plan that was read: what its JSON says wrongly of a sub-program; or NULL */
  bool has_prediction;
  prediction predicted;
  const stage_costs *costs;    /* what that rests on; or NULL */
  const char *hardware;        /* the name of what those are for; or NULL */
  const char *verdict;         /* set once it has been verified */
  const module *source_module; /* what it was compiled from; or NULL */
  const source *source_text;   /* the same, in a plan that was read; or NULL */
  const model_files *model;    /* that the source was made from; or NULL */
  int *program_at;             /* [stage * JOB_TYPE_COUNT + type]: an index into its rank's programs, or -1 */
  int *piece_count;            /* likewise: how many pieces that sub-program is cut into, or 0 */
};

/* Checks a caller's layout, which may be NULL, and fills in its defaults; but `chunks` may stay 0. */
ps_layout layout_read(arena *a, const ps_layout *given);

/* Of a layout that has been read. */
static inline bool layout_is_bf16(const ps_layout *layout) { return layout->precision != NULL; }
/* A plan with no stages or ranks yet, in a new arena below `parent`. */
ps_plan *plan_new(arena *parent, plan_kind kind, const ps_layout *layout);
void check_plan_size(ps_context *context, int stage_count, int micro_batches);
/* Gives it `stage_count` stages on no rank, and `rank_count` empty ranks numbered from 0. */
void plan_set_size(ps_plan *plan, int stage_count, int rank_count);

void job_list_add(arena *a, job_list *jobs, job added);
void plan_add_program(ps_plan *plan, rank_plan *rank, sub_program added);
void rank_add_external(ps_plan *plan, rank_plan *rank, const char *name);
/* The job's index in its rank's programs, or -1. */
static inline int plan_program_index(const ps_plan *plan, job j) {
  int at = j.stage * JOB_TYPE_COUNT + (int)j.type, pieces = plan->piece_count[at];
  if (!j.piece) return pieces ? -1 : plan->program_at[at];
  return j.piece > pieces ? -1 : plan->program_at[at] + j.piece - 1;
}
/* The job types that occur, as bits, on each stage. */
unsigned *plan_job_types(arena *a, const ps_plan *plan);
unsigned *rank_job_types(arena *a, const ps_plan *plan, const rank_plan *rank);

const char *job_type_name(job_type type);
/* With its piece, if any: "forward(chunk0)". */
const char *job_piece_name(arena *a, job_type type, int piece);
/* JOB_TYPE_COUNT where unknown. */
job_type job_type_named(const char *name);
static inline bool job_is_message(job_type type) {
  return type == JOB_RECV_FORWARD || type == JOB_SEND_FORWARD || type == JOB_RECV_BACKWARD ||
         type == JOB_SEND_BACKWARD;
}
/* Such as "forward (stage 1, micro-batch 3)". */
const char *describe_job(arena *a, job j);

/* The first with the largest peak, as an index into `ranks`. */
static inline int plan_fullest_rank(const ps_plan *plan) {
  int fullest = 0;
  for (int r = 1; r < plan->rank_count; r++)
    if (plan->ranks[r].peak_bytes > plan->ranks[fullest].peak_bytes) fullest = r;
  return fullest;
}

#endif
