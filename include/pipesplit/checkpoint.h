/* Checkpoints: rewriting one, and adding a way to move one between ranks. ps_run saves and resumes them.
 * See docs/checkpoints.md. */
#ifndef PIPESPLIT_CHECKPOINT_H
#define PIPESPLIT_CHECKPOINT_H

#include "pipesplit/group.h"
#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_reshard_options {
  size_t size;
  const char *from; /* a checkpoint, or a folder of them, which stands for its newest */
  const char *to;   /* a folder of checkpoints; or one file, where the name ends in .safetensors */
  /* For a folder: the plan to cut it for; or else a layout for the program that the checkpoint keeps. */
  const ps_plan *plan;
  const ps_layout *layout;
  bool with_optimizer_state; /* for one file, which otherwise holds the parameters alone */
  const volatile sig_atomic_t *interrupt;
  void (*on_progress)(void *user, int64_t done_bytes, int64_t all_bytes);
  void *user;
} ps_reshard_options;

/* Streams, in a few MiB of memory. `to` appears whole or not at all. */
PS_API ps_status ps_checkpoint_reshard(ps_context *context, const ps_reshard_options *options);

/* A slice of a stored shard that one rank has read, and that others need. */
typedef struct ps_reshard_item {
  const char *tensor, *file;
  ps_dtype dtype;
  int axes;
  const int64_t *shape;
  const int64_t *source_offset;      /* within the stored shard */
  const int64_t *destination_offset; /* within what each destination holds */
  int64_t count;                     /* elements */
  int source;
  const int *destinations; /* in rising order, and without the source */
  int destination_count;
  /* Dense, in the memory that the transport carries. The source has filled it, and a destination is to. On
   * any other rank it is room that all such items share, and that nothing reads. */
  void *data;
} ps_reshard_item;

typedef struct ps_rank_list {
  const int *ranks;
  int count;
} ps_rank_list;

/* The same on every rank, but for the items' `data`. Later releases may add fields at its end. */
typedef struct ps_reshard_batch {
  const ps_reshard_item *items;
  int item_count;
  const ps_rank_list *groups; /* that a method may form; the last is the world */
  int group_count;
} ps_reshard_batch;

typedef struct ps_reshard_method {
  size_t size;
  const char *name; /* letters, digits, '_' and '-' */
  /* Every rank calls it for each batch, on its own thread. When it returns PS_OK, this rank's part is done.
   */
  ps_status (*move)(void *user, ps_group *world, const ps_reshard_batch *batch);
  void *user;
} ps_reshard_method;

/* Runs of this context's plans can then name it as their `reshard_method`. */
PS_API ps_status ps_context_register_reshard_method(ps_context *context, const ps_reshard_method *method);

/* One rank's part of a host's own tensor: a box of the whole, dense and row-major in host memory. */
typedef struct ps_tensor_part {
  const char *name;
  ps_dtype dtype;
  int rank;
  const int64_t *whole;          /* the whole tensor's shape */
  const int64_t *offset, *shape; /* NULL for all of it */
  void *data;
} ps_tensor_part;

/* Every rank of the group calls these together, each with at most one part of a tensor. The group must carry
 * host memory.
 *
 * Saving adds the checkpoint of `step` to a folder that all share, after any that it has. A tensor's parts
 * must cover it, and may overlap only where they are the same box. Loading takes the folder's newest
 * checkpoint, or the one that it names, and fills any parts at all; `step` may be NULL. */
PS_API ps_status ps_tensors_save(ps_group *group, const char *folder, int64_t step,
                                 const ps_tensor_part *parts, size_t count);
PS_API ps_status ps_tensors_load(ps_group *group, const char *folder, const ps_tensor_part *parts,
                                 size_t count, int64_t *step);

#ifdef __cplusplus
}
#endif
#endif
