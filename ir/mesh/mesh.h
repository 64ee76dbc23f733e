/* Meshes of any shape, and distributions over them. A mesh's members are counted in row-major order. */
#ifndef IR_MESH_MESH_H
#define IR_MESH_MESH_H

#include "ir/base/context.h"
#include "ir/type.h"
#include "pipesplit/mesh.h"

enum { NO_MEMBER = -1 };

struct ps_mesh {
  arena *arena;
  int axis_count, member_count;
  const char *names[MAX_MESH_AXES];
  int sizes[MAX_MESH_AXES], strides[MAX_MESH_AXES];
  int *ranks;   /* of each member */
  int *members; /* of each rank below `rank_limit` */
  int rank_limit;
};

static inline int mesh_member_of(const ps_mesh *mesh, int rank) {
  return rank >= 0 && rank < mesh->rank_limit ? mesh->members[rank] : NO_MEMBER;
}
static inline int mesh_place(const ps_mesh *mesh, int member, int axis) {
  return member / mesh->strides[axis] % mesh->sizes[axis];
}
/* The member that differs from this one only in being at `place` along the axis. */
static inline int mesh_moved(const ps_mesh *mesh, int member, int axis, int place) {
  return member + (place - mesh_place(mesh, member, axis)) * mesh->strides[axis];
}
/* Whatever their axes are called. */
bool mesh_equal(const ps_mesh *a, const ps_mesh *b);

/* In a normal form: `dim` counts from 0, and is 0 unless it shards; an axis of one rank replicates. */
typedef struct distribution {
  const ps_mesh *mesh;
  ps_placement placements[MAX_MESH_AXES];
  type whole;
} distribution;

static inline bool placement_is_partial(ps_placement p) { return p.kind >= PS_PARTIAL_SUM; }

/* Checks a caller's. */
distribution distribution_read(ps_context *context, const ps_distribution *given);
/* Returns the member's local type, and sets `offset`. Both are all zero for NO_MEMBER. */
type distribution_slice(const distribution *d, int member, int64_t offset[MAX_RANK]);

#endif
