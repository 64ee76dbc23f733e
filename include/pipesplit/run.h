/* Running a plan: training, or forward only. See docs/running.md. */
#ifndef PIPESPLIT_RUN_H
#define PIPESPLIT_RUN_H

#include "pipesplit/checkpoint.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A dense, row-major tensor in host memory. */
typedef struct ps_named_tensor {
  const char *name;
  ps_dtype dtype;
  int rank;
  const int64_t *shape;
  const void *data;
} ps_named_tensor;

/* Later releases may add fields at the end of these two. */
typedef struct ps_run_start {
  int ranks;
  const char *device_kind;
  int threads;                         /* of rank 0 */
  int64_t peak_bytes, workspace_bytes; /* the most that any rank has */
  int64_t parameters;                  /* elements, each counted once */
  int64_t first_step, last_step;
  int64_t samples; /* per step: rows of the first input */
  int64_t tokens;  /* per step: elements of the input %tokens, or 0 */
} ps_run_start;

typedef struct ps_run_step {
  int64_t step;  /* from 1 */
  bool has_loss; /* false in a forward-only plan */
  double loss, seconds;
} ps_run_step;

enum { PS_NO_STEPS = -1, PS_MOST_THREADS = 1024, PS_MOST_RESHARD_BATCH = 1024 };
#define PS_MOST_STEPS INT64_C(1000000000000)

typedef struct ps_run_options {
  size_t size;
  int64_t
      steps; /* the last step; default 1, or forward only, all the data. PS_NO_STEPS only loads and saves. */
  uint64_t seed; /* of starting weights, random data and dropout */

  const char *transport;                  /* "threads" (default), "sockets", "mpi" or "nccl" */
  const char *device;                     /* "cpu" (default) or "cuda" */
  int threads;                            /* per rank; default: an equal share of the host's cores */
  double timeout;                         /* the longest wait for a peer, in seconds; default 600 */
  const char *store;                      /* as in ps_launch_options */
  const volatile sig_atomic_t *interrupt; /* a signal handler may set it, to make the run fail at once */

  /* Starting weights: a file or a checkpoint, or tensors in memory. Else they come from `init` and the seed.
   */
  const char *weights;
  const ps_named_tensor *weight_tensors;
  size_t weight_count;

  /* Each input comes from the first of these that has it. Tensors hold rows for any number of steps. */
  const char *tokens; /* gives %tokens and %labels */
  const char *data;   /* a file; or else `data_tensors` */
  const ps_named_tensor *data_tensors;
  size_t data_count;
  bool random_data;

  /* Files that rank 0 writes. Each appears whole, or not at all. */
  const char *save, *output, *trace;

  /* Called in the process of rank 0, one at a time, on that rank's thread. Returning false fails the run.
   * What they are given lasts only for the call. Every process must set the same ones. */
  bool (*on_start)(void *user, const ps_run_start *start);
  bool (*on_step)(void *user, const ps_run_step *step);
  /* Each value of `output(...)`, for each micro-batch of the step over all replicas, before on_step. */
  bool (*on_output)(void *user, int64_t step, int64_t micro_batch, const ps_named_tensor *value);
  /* Each parameter after the last step, whole, in order of name. */
  bool (*on_parameter)(void *user, const ps_named_tensor *value);
  void *user;

  /* Checkpoints: see docs/checkpoints.md. */
  const char *checkpoint; /* a folder that all ranks share; it gets one after the last step */
  int64_t every;          /* and after each step whose number this divides */
  int keep;               /* how many stay there; default all */
  /* A signal handler may set it. The run then saves a checkpoint after this step, and returns PS_OK with no
   * `save`, `output` or on_parameter. */
  const volatile sig_atomic_t *save_and_stop;
  const char *resume; /* a checkpoint, or a folder of them; it takes the place of the weights and the seed */

  /* How a checkpoint's slices reach the ranks that need them. */
  const char *reshard_method;         /* default "grouped_send_recv" */
  int reshard_batch;                  /* chunks that a rank handles at once; default 10 */
  const ps_rank_list *reshard_groups; /* for a method to form; default: those along each axis of the mesh */
  size_t reshard_group_count;

  /* A process that refuses its files still meets the others, so that they stop and name the cause. That uses
   * MPI up, so leave it off to try again after a refusal. */
  bool share_refusal;

  const char *token_type;    /* of a `tokens` file with no header: "u16", "u32" or "bytes" */
  const char *data_position; /* "keep" or "restart": needed to resume on other data */
  /* Goes through the data once, with no update or dropout. on_step gets the loss over the rows so far. */
  bool evaluate;
  /* In place of starting weights, for a host that updates them itself: memory that the CPU device uses where
   * it is, at multiples of 64 bytes. It holds every parameter, and any NAME@gradient that minimize's
   * optimizer "none" is to fill. The host may change it between a trainer's steps. */
  const ps_named_tensor *lent_tensors;
  size_t lent_count;
} ps_run_options;

/* Of a tensor's bytes. In 16 lower-case hexadecimal digits, it is the `checksum` of a `param`. */
PS_API uint64_t ps_checksum(const void *bytes, size_t count);

/* Proves the plan, then runs it. With a transport other than threads, every process makes this call. */
PS_API ps_status ps_run(ps_plan *plan, const ps_run_options *options);

#ifdef __cplusplus
}
#endif
#endif
