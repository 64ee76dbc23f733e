#include "ir/mesh/mesh.h"

#include <string.h>

static void add_axis(ps_mesh *mesh, const char *name, int size) {
  ps_context *context = mesh->arena->context;
  if (!name || !*name) fail(context, PS_ERROR_USAGE, "axis %d of the mesh has no name", mesh->axis_count);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (strcmp(mesh->names[axis], name) == 0)
      fail(context, PS_ERROR_USAGE, "two axes of the mesh are called '%.100s'", name);
  if (size < 1 || size > MAX_PROCESSES / mesh->member_count)
    fail(context, PS_ERROR_USAGE, "axis '%.100s' has size %d, but a mesh has from 1 to %d ranks in all", name,
         size, MAX_PROCESSES);
  for (int axis = 0; axis < mesh->axis_count; axis++) mesh->strides[axis] *= size;
  mesh->names[mesh->axis_count] = arena_format(mesh->arena, "%s", name);
  mesh->sizes[mesh->axis_count] = size;
  mesh->strides[mesh->axis_count++] = 1;
  mesh->member_count *= size;
}

static ps_mesh *new_mesh(arena *parent) {
  arena *a = arena_new(parent);
  ps_mesh *mesh = arena_alloc(a, 1, sizeof *mesh);
  *mesh = (ps_mesh){.arena = a, .member_count = 1};
  return mesh;
}

/* Gives it its ranks, and leaves it to the caller. */
static ps_mesh *finish_mesh(ps_mesh *mesh, const int *ranks) {
  ps_context *context = mesh->arena->context;
  mesh->ranks = arena_ints(mesh->arena, (size_t)mesh->member_count, 0);
  for (int i = 0; i < mesh->member_count; i++) {
    int rank = mesh->ranks[i] = ranks ? ranks[i] : i;
    if (rank < 0 || rank >= MAX_PROCESSES)
      fail(context, PS_ERROR_USAGE, "a mesh's ranks are from 0 to %d, not %d", MAX_PROCESSES - 1, rank);
    if (rank >= mesh->rank_limit) mesh->rank_limit = rank + 1;
  }
  mesh->members = arena_ints(mesh->arena, (size_t)mesh->rank_limit, NO_MEMBER);
  for (int i = 0; i < mesh->member_count; i++) {
    if (mesh->members[mesh->ranks[i]] != NO_MEMBER)
      fail(context, PS_ERROR_USAGE, "rank %d is in the mesh twice", mesh->ranks[i]);
    mesh->members[mesh->ranks[i]] = i;
  }
  arena_detach(mesh->arena);
  return mesh;
}

ps_status ps_mesh_create(ps_context *context, int axis_count, const char *const *names, const int *sizes,
                         const int *ranks, ps_mesh **mesh) {
  trap t;
  *mesh = NULL;
  if (TRAP(context, &t)) {
    if (axis_count < 0 || axis_count > MAX_MESH_AXES || (axis_count && (!names || !sizes)))
      fail(context, PS_ERROR_USAGE, "a mesh has up to %d axes, each with a name and a size", MAX_MESH_AXES);
    ps_mesh *made = new_mesh(&t.scratch);
    for (int axis = 0; axis < axis_count; axis++) add_axis(made, names[axis], sizes[axis]);
    *mesh = finish_mesh(made, ranks);
  }
  return trap_close(&t);
}

static int axis_named(arena *a, const ps_mesh *mesh, const char *name) {
  writer known = {.arena = a};
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    if (name && strcmp(mesh->names[axis], name) == 0) return axis;
    write_format(&known, "%s%s", axis ? ", " : "; it has ", mesh->names[axis]);
  }
  fail(a->context, PS_ERROR_USAGE, "the mesh has no axis '%.100s'%s", name ? name : "", writer_text(&known));
}

/* The mesh through `member` of the axes whose bits are in `kept`. */
static ps_mesh *sub_mesh(arena *a, const ps_mesh *mesh, int member, unsigned kept) {
  ps_mesh *sub = new_mesh(a);
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (kept & (1U << axis)) add_axis(sub, mesh->names[axis], mesh->sizes[axis]);
  int *ranks = arena_ints(a, (size_t)sub->member_count, 0);
  for (int i = 0; i < sub->member_count; i++) {
    for (int axis = 0, own = 0; axis < mesh->axis_count; axis++)
      if (kept & (1U << axis)) member = mesh_moved(mesh, member, axis, mesh_place(sub, i, own++));
    ranks[i] = mesh->ranks[member];
  }
  return finish_mesh(sub, ranks);
}

ps_status ps_mesh_along(ps_context *context, const ps_mesh *mesh, const char *axis, int rank,
                        ps_mesh **line) {
  trap t;
  *line = NULL;
  if (TRAP(context, &t)) {
    int member = mesh_member_of(mesh, rank);
    if (member == NO_MEMBER) fail(context, PS_ERROR_USAGE, "rank %d is not in the mesh", rank);
    *line = sub_mesh(&t.scratch, mesh, member, 1U << axis_named(&t.scratch, mesh, axis));
  }
  return trap_close(&t);
}

ps_status ps_mesh_at(ps_context *context, const ps_mesh *mesh, const char *axis, int index, ps_mesh **plane) {
  trap t;
  *plane = NULL;
  if (TRAP(context, &t)) {
    int fixed = axis_named(&t.scratch, mesh, axis);
    if (index < 0 || index >= mesh->sizes[fixed])
      fail(context, PS_ERROR_USAGE, "axis '%.100s' has size %d, so no index %d", axis, mesh->sizes[fixed],
           index);
    *plane = sub_mesh(&t.scratch, mesh, mesh_moved(mesh, 0, fixed, index), ~(1U << fixed));
  }
  return trap_close(&t);
}

void ps_mesh_destroy(ps_mesh *mesh) {
  if (mesh) arena_free(mesh->arena);
}

int ps_mesh_axes(const ps_mesh *mesh, const char *const **names, const int **sizes) {
  if (names) *names = mesh->names;
  if (sizes) *sizes = mesh->sizes;
  return mesh->axis_count;
}

int ps_mesh_ranks(const ps_mesh *mesh, const int **ranks) {
  if (ranks) *ranks = mesh->ranks;
  return mesh->member_count;
}

bool mesh_equal(const ps_mesh *a, const ps_mesh *b) {
  return memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0 &&
         memcmp(a->ranks, b->ranks, (size_t)a->member_count * sizeof *a->ranks) == 0;
}
