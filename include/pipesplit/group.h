/* Process groups: ranks, and the messages and collectives between them. See docs/process-groups.md.
 *
 * A group and its tasks belong to one rank's thread, and report errors to that rank's context. Ranks in
 * arguments count within the group. Counts are of elements. */
#ifndef PIPESPLIT_GROUP_H
#define PIPESPLIT_GROUP_H

#include <signal.h>

#include "pipesplit/context.h"
#include "pipesplit/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_group ps_group;
typedef struct ps_task ps_task;
typedef struct ps_store ps_store;

typedef struct ps_launch_options {
  size_t size;
  const char *transport; /* "threads" (default), "sockets", "mpi", "nccl" or "hccl" */
  int ranks;             /* threads: how many to start (default 1); otherwise what the launcher must give */
  double timeout;        /* the longest wait for a peer, in seconds; default 600 */
  const char *store;     /* a shared directory to meet in; default $PIPESPLIT_STORE, else over MPI */
  const char *device;    /* where buffers are, with threads: "cpu" (default) or "cuda" */
  const volatile sig_atomic_t *interrupt; /* a signal handler may set it, to stop every rank */
} ps_launch_options;

/* `context` and `world` are the rank's own, and last until it returns. */
typedef ps_status (*ps_rank_body)(void *user, ps_context *context, ps_group *world);

/* Runs `body` for each rank of this process: all of them with threads, otherwise the one that the launcher
 * started. The first rank to fail stops the others, and its error becomes that of `context`. */
PS_API ps_status ps_launch(ps_context *context, const ps_launch_options *options, ps_rank_body body,
                           void *user);

PS_API int ps_group_rank(const ps_group *group);
PS_API int ps_group_size(const ps_group *group);
/* This rank's number among those on its host. */
PS_API int ps_group_local_rank(const ps_group *group);

/* The group of these ranks, numbered in this order. Its members call this, and only they. The first call
 * connects them; later ones return the same group at once. It lasts as long as the world. */
PS_API ps_status ps_group_subgroup(ps_group *group, const int *ranks, int count, ps_group **subgroup);

/* The compute stream of this rank, for all its groups: an operation starts after the work launched there. */
PS_API void ps_group_set_stream(ps_group *group, void *stream);

typedef enum ps_reduction { PS_SUM, PS_MAX, PS_MIN, PS_PRODUCT } ps_reduction;

typedef struct ps_transfer {
  bool receives; /* else it sends */
  int peer;
  void *data;
  int64_t count;
  ps_dtype dtype;
} ps_transfer;

/* Each of these starts an operation and gives its task; where `task` is NULL, it waits as well. Buffers are
 * in use until the task completes. Messages between two ranks of a group match by order alone, and a send
 * may not complete until its receive is posted. All members call a group's collectives in one order. */
PS_API ps_status ps_group_send(ps_group *group, const void *data, int64_t count, ps_dtype dtype, int to,
                               ps_task **task);
PS_API ps_status ps_group_recv(ps_group *group, void *data, int64_t count, ps_dtype dtype, int from,
                               ps_task **task);
/* The transfers advance together, so none waits for another. */
PS_API ps_status ps_group_batch(ps_group *group, const ps_transfer *transfers, int count, ps_task **task);
/* `input` may be `output`. */
PS_API ps_status ps_group_all_reduce(ps_group *group, const void *input, void *output, int64_t count,
                                     ps_dtype dtype, ps_reduction reduction, ps_task **task);
PS_API ps_status ps_group_broadcast(ps_group *group, void *data, int64_t count, ps_dtype dtype, int root,
                                    ps_task **task);
/* `output` has `count` from each rank in turn; `input` may be this rank's part of it. */
PS_API ps_status ps_group_all_gather(ps_group *group, const void *input, void *output, int64_t count,
                                     ps_dtype dtype, ps_task **task);
/* `input` has `count` for each rank in turn; `output` may be this rank's part of it. */
PS_API ps_status ps_group_reduce_scatter(ps_group *group, const void *input, void *output, int64_t count,
                                         ps_dtype dtype, ps_reduction reduction, ps_task **task);
/* Both buffers have `count` for each rank in turn, and do not overlap. */
PS_API ps_status ps_group_all_to_all(ps_group *group, const void *input, void *output, int64_t count,
                                     ps_dtype dtype, ps_task **task);
/* The same with a count for each rank. */
PS_API ps_status ps_group_all_to_all_uneven(ps_group *group, const void *input, const int64_t *input_counts,
                                            void *output, const int64_t *output_counts, ps_dtype dtype,
                                            ps_task **task);
PS_API ps_status ps_group_barrier(ps_group *group, ps_task **task);

/* True also once it has failed; ps_task_wait then says why. */
PS_API bool ps_task_is_completed(ps_task *task);
/* Blocks until the task completes. After `timeout` seconds it returns PS_ERROR_TIMEOUT and the task goes on.
 * With 0 only the launch's timeout applies, which ends the run. */
PS_API ps_status ps_task_wait(ps_task *task, double timeout);
/* Makes later work on the compute stream follow the task. With host buffers, it waits. */
PS_API ps_status ps_task_synchronize(ps_task *task);
/* Synchronizes, and gives the task back. Call it once for each task. */
PS_API ps_status ps_task_release(ps_task *task);

/* The key-value store that all ranks of the launch share. Keys hold at most 100 bytes, and values 1 MiB. */
PS_API ps_store *ps_group_store(ps_group *group);
PS_API ps_status ps_store_set(ps_store *store, const char *key, const void *value, size_t length);
/* Waits until the key is set; `timeout` is as for ps_task_wait. */
PS_API ps_status ps_store_wait(ps_store *store, const char *key, double timeout);
/* Waits for the key, copies at most `capacity` bytes of its value, and gives its whole length. */
PS_API ps_status ps_store_get(ps_store *store, const char *key, void *value, size_t capacity, size_t *length);
/* Adds, atomically, to a value in decimal digits, or to 0 where the key is new. `sum` may be NULL. */
PS_API ps_status ps_store_add(ps_store *store, const char *key, int64_t amount, int64_t *sum);

#ifdef __cplusplus
}
#endif
#endif
