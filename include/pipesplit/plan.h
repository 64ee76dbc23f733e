/* Plans: one job list per rank, and the sub-programs that the jobs run. */
#ifndef PIPESPLIT_PLAN_H
#define PIPESPLIT_PLAN_H

#include "pipesplit/module.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_plan ps_plan;

enum { PS_MOST_STAGES = 4096, PS_MOST_MICRO_BATCHES = 1 << 16, PS_MOST_PROCESSES = 1 << 20 };

typedef struct ps_layout {
  size_t size;
  int pp;                /* pipeline ranks; default 1 */
  int micro_batches;     /* per step; default 1 */
  int chunks;            /* stages per rank; default: what the schedule needs */
  const char *schedule;  /* default "1f1b" */
  int64_t memory_limit;  /* bytes per rank; default none */
  const char *objective; /* what the schedule "auto" minimises: "makespan" (the default) or "span" */
  const char *costs;     /* the path of a JSON file of costs; default: estimates */
  bool split_backward;   /* Paddle's option of that name, for the lists of its "vpp" */
  int dp;                /* data-parallel replicas; default 1 */
  int tp;                /* ranks that share each marked parameter; default 1 */
  bool shard_optimizer;  /* each replica keeps only its part of the optimizer's state */
  bool recompute;        /* every stage keeps only its inputs, and runs forward again before backward */
  /* For ps_plan_compile_rank: where to cut each forward and backward sub-program into pieces. Each is
   * positions among its source ops, such as "3,10", or "auto" for after each all-reduce that may overlap. */
  const char *cut_forward, *cut_backward;
  /* The sizes that a Paddle program or a model's config leaves open: of its inputs' first axis, and of their
   * others. */
  int micro_batch_size, sequence;
  bool overlap_messages;  /* one rank's 1f1b has a stream for each ring's sends, as the other schedules do */
  const char *precision;  /* of products, activations and messages: "f32" (the default) or "bf16" */
  const char *optimizer;  /* attributes of `minimize` to set, such as "optimizer=sgd,lr=0.1" */
  bool sequence_parallel; /* between its products, each tp rank has only its part of the sequence */
  bool selective_recompute; /* backward makes again what follows cheaply from values that it keeps anyway */
  int ep;                   /* replicas among which experts are divided: a divisor of dp; default dp */
  double capacity_factor;   /* of a model's experts: their seats over an even share; default: one for every
                               token */
  /* What the costs are for: a GPU's name such as "h100", the path of a JSON file, or its text; for "this"
   * see ps_hardware_measure. Default: a nominal processor. */
  const char *hardware;
  double network;     /* each GPU's Gbit/s between nodes; default: the hardware's */
  const char *layers; /* of a model's config, on each stage, such as "9,10,10,8"; default: cuts by cost */
} ps_layout;

/* Compiles a whole program into a verified plan. Destroy the plan before the module. */
PS_API ps_status ps_plan_compile(const ps_module *module, const ps_layout *layout, ps_plan **plan);

/* The same for the program of pipeline rank `rank`, which already holds its sends and receives. */
PS_API ps_status ps_plan_compile_rank(const ps_module *module, const ps_layout *layout, int rank,
                                      ps_plan **plan);

/* Verified job lists with no program. */
PS_API ps_status ps_plan_schedule(ps_context *context, const ps_layout *layout, ps_plan **plan);

/* Reads one plan file, or one file per rank as one plan. It checks their form; ps_plan_verify proves them. */
PS_API ps_status ps_plan_read(ps_context *context, const char *const *paths, size_t count, ps_plan **plan);

/* Sets `is_plan` to whether the file holds a plan rather than a program. */
PS_API ps_status ps_plan_detect(ps_context *context, const char *path, bool *is_plan);

/* Reads plan files, or else one program, and leaves the other result NULL. Each file is read once, so it may
 * be a pipe. */
PS_API ps_status ps_plan_or_module_read(ps_context *context, const char *const *paths, size_t count,
                                        ps_plan **plan, ps_module **module);

/* Proves the plan. On success `verdict` (which may be NULL) says what was proved, and lives with the plan. */
PS_API ps_status ps_plan_verify(ps_plan *plan, const char **verdict);

PS_API ps_status ps_plan_write(const ps_plan *plan, const ps_output *output);
PS_API void ps_plan_destroy(ps_plan *plan);

/* Runs the passes named in `passes`, separated by commas. Destroy the result before `module`. */
PS_API ps_status ps_module_run_passes(const ps_module *module, const char *passes, const ps_layout *layout,
                                      ps_module **result);

#ifdef __cplusplus
}
#endif
#endif
