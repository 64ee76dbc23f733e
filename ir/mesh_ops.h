/* A plan's mesh, and the ops that work across it. The processes at one pipeline position form a dp by tp
 * grid, and all run the same programs. So every shard's buffer has the ceiling size, and a short shard is
 * padded. */
#ifndef IR_MESH_OPS_H
#define IR_MESH_OPS_H

#include "ir/module.h"
#include "pipesplit/plan.h"

/* Where experts are divided among only some of the replicas, dp is itself a grid: ep neighbours share the
 * experts out, and edp replicas have the same ones. Otherwise those two axes have one process each. */
typedef enum grid_axis { AXIS_DP, AXIS_TP, AXIS_EP, AXIS_EDP, GRID_AXES } grid_axis;

/* The processes that differ only along one axis. */
typedef struct grid_line {
  grid_axis axis;
  int ranks;
} grid_line;

const char *grid_axis_name(grid_axis axis);
static inline bool layout_divides_dp(const ps_layout *layout) {
  return layout->ep > 1 && layout->ep < layout->dp;
}
grid_line layout_line(const ps_layout *layout, grid_axis axis);
/* How far apart the numbers of a line's processes are, and where on its line a process is. */
int grid_stride(const ps_layout *layout, grid_axis axis);
int grid_place(const ps_layout *layout, grid_axis axis, int process);
static inline int layout_grid_size(const ps_layout *layout) { return layout->dp * layout->tp; }
static inline int64_t shard_ceiling(int64_t size, int ranks) { return (size + ranks - 1) / ranks; }
/* Cuts a range into `ranks` shards of the ceiling size, and leaves the one at `place`. */
void narrow_to_shard(int64_t *start, int64_t *length, int ranks, int place);

/* An op with TRAIT_MESH, like op_like. */
op op_across(arena *store, op_kind kind, const op *like, grid_line line);
grid_line op_line(const op *o);
/* Whether the ranks of its line must meet for it. */
bool op_is_collective(const op *o);

/* How a value lies on a line: the axis along which it is sharded, or one of these. */
enum {
  SPREAD_WHOLE = -1,   /* the same on every rank, and so is its gradient */
  SPREAD_PARTIAL = -2, /* the sum over the ranks; its gradient is whole */
  SPREAD_FANNED = -3,  /* whole, but each rank puts it to a different use, so its gradient is partial */
};

static inline int spread_of_gradient(int spread) {
  return spread == SPREAD_FANNED ? SPREAD_PARTIAL : spread == SPREAD_PARTIAL ? SPREAD_WHOLE : spread;
}

op op_redistribute(arena *store, const op *like, grid_line line, int from, int to);
int redistributed_from(const op *o);
int redistributed_to(const op *o);

/* The axis of a param or state that is divided along `axis`, or SPREAD_WHOLE. Where several divide one axis,
 * tp does so first, and ep before edp. */
int declared_spread(const op *declared, grid_axis axis);
/* The type of the undivided tensor, of which `local` is a rank's buffer. */
type declared_whole(const op *declared, const type *local);
/* Whether the buffer of the last ranks is longer than their part. */
bool declared_is_padded(const op *declared, const type *local, int tp);
/* `local` is the buffer's type before this division. */
void declare_spread(arena *store, op *declared, const type *local, grid_axis axis, int spread);
/* Gives a state the divisions of its parameter. */
void declare_like(arena *store, op *state, const op *parameter);

#endif
