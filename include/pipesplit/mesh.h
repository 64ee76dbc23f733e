/* Meshes of ranks, and tensors distributed over them. See docs/meshes.md.
 *
 * A mesh never changes, so the threads of a launch may share one. Each call reports to the context that it is
 * given. Tensors are dense and row-major, in host memory. */
#ifndef PIPESPLIT_MESH_H
#define PIPESPLIT_MESH_H

#include "pipesplit/group.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_mesh ps_mesh;

/* `ranks` lists the mesh's ranks in row-major order; NULL counts them from 0. */
PS_API ps_status ps_mesh_create(ps_context *context, int axis_count, const char *const *names,
                                const int *sizes, const int *ranks, ps_mesh **mesh);
/* The one-axis mesh of the ranks that differ from `rank` only along `axis`. */
PS_API ps_status ps_mesh_along(ps_context *context, const ps_mesh *mesh, const char *axis, int rank,
                               ps_mesh **line);
/* The mesh of the other axes, at `index` along `axis`. */
PS_API ps_status ps_mesh_at(ps_context *context, const ps_mesh *mesh, const char *axis, int index,
                            ps_mesh **plane);
PS_API void ps_mesh_destroy(ps_mesh *mesh);

/* Each returns how many there are. The lists live with the mesh; a NULL pointer is not set. */
PS_API int ps_mesh_axes(const ps_mesh *mesh, const char *const **names, const int **sizes);
PS_API int ps_mesh_ranks(const ps_mesh *mesh, const int **ranks);

typedef enum ps_placement_kind {
  PS_REPLICATE,
  PS_SHARD,       /* into shards of the ceiling size, so the last may be short or empty */
  PS_PARTIAL_SUM, /* each rank along the axis holds one term */
  PS_PARTIAL_AVERAGE,
  PS_PARTIAL_MAX,
  PS_PARTIAL_MIN,
} ps_placement_kind;

typedef struct ps_placement {
  ps_placement_kind kind;
  int dim; /* of PS_SHARD; negative counts from the end */
} ps_placement;

/* A whole tensor, and how it lies on a mesh. Where several axes shard one dimension, each divides the shards
 * of those before it. */
typedef struct ps_distribution {
  size_t size;
  const ps_mesh *mesh;
  const ps_placement *placements; /* one for each axis of the mesh */
  ps_dtype dtype;
  int dim_count;
  const int64_t *shape;
} ps_distribution;

/* Where the rank's slice starts, and its local shape: all zero for a rank outside the mesh. */
PS_API ps_status ps_distribution_slice(ps_context *context, const ps_distribution *distribution, int rank,
                                       int64_t *offset, int64_t *local_shape);
/* The shape of the whole, from each rank's local shape in the mesh's order; distribution->shape is not read.
 * Fails unless they are the slices of one tensor. */
PS_API ps_status ps_distribution_whole_shape(ps_context *context, const ps_distribution *distribution,
                                             const int64_t *const *local_shapes, int64_t *shape);
/* The whole tensor, from each rank's slice in the mesh's order. Partial placements must be reduced first. */
PS_API ps_status ps_distribution_assemble(ps_context *context, const ps_distribution *distribution,
                                          const void *const *slices, void *whole);
/* Checks that each rank can reshape its own slice of `from` into its slice of `to`, which moves nothing.
 * to->shape may hold one -1; `shape` gets it with that filled in. */
PS_API ps_status ps_distribution_reshape(ps_context *context, const ps_distribution *from,
                                         const ps_distribution *to, int64_t *shape);

/* Turns this rank's slice of `from` into its slice of `to`, by the cheapest communication. The meshes hold
 * ranks of `group`, and every rank of either makes the call. The buffers do not overlap. */
PS_API ps_status ps_redistribute(ps_context *context, ps_group *group, const ps_distribution *from,
                                 const ps_distribution *to, const void *input, void *output);
/* The backward pass of that call. A gradient lies as its tensor does, with PS_REPLICATE for any partial. */
PS_API ps_status ps_redistribute_gradient(ps_context *context, ps_group *group, const ps_distribution *from,
                                          const ps_distribution *to, const void *output_gradient,
                                          void *input_gradient);
/* Writes the communication that ps_redistribute would use, a step a line, such as "all_to_all over tp". */
PS_API ps_status ps_redistribute_explain(ps_context *context, const ps_distribution *from,
                                         const ps_distribution *to, const ps_output *output);

#ifdef __cplusplus
}
#endif
#endif
