/* Carries out the steps of ir/mesh/redistribution.h on host buffers. */
#include <string.h>

#include "ir/mesh/redistribution.h"
#include "runtime/comm/group.h"
#include "runtime/tensors/box.h"

static const char what[] = "a tensor that is being redistributed";

/* One step, on a rank of either of its meshes. */
typedef struct move {
  arena *scratch;
  ps_group *group;
  const redistribution_step *step;
  int old_member, new_member, element_size;
  box held, wanted;
  const char *input;
  char *output;
} move;

static box slice_of(const distribution *d, int member) {
  box slice = {.rank = d->whole.rank};
  type local = distribution_slice(d, member, slice.offset);
  memcpy(slice.shape, local.dims, sizeof slice.shape);
  return member == NO_MEMBER ? (box){.rank = slice.rank ? slice.rank : 1} : slice;
}

/* How many elements the two share. */
static int64_t overlap(const box *a, const box *b, box *shared) {
  return box_count(a) && box_count(b) && box_intersect(a, b, shared) ? box_count(shared) : 0;
}

static void copy_overlap(void *to, const box *to_box, const void *from, const box *from_box,
                         int element_size) {
  box shared;
  if (overlap(to_box, from_box, &shared)) box_copy(to, to_box, from, from_box, &shared, element_size);
}

static char *new_buffer(const move *m, int64_t count) {
  return arena_alloc(m->scratch, (size_t)count, (size_t)m->element_size);
}

static void keep_own(const move *m) {
  const redistribution_step *step = m->step;
  if (!box_count(&m->wanted)) return;
  memset(m->output, 0, (size_t)(box_count(&m->wanted) * m->element_size));
  if (step->kind == REDISTRIBUTE_KEEP || mesh_place(step->before.mesh, m->old_member, step->axis) == 0)
    copy_overlap(m->output, &m->wanted, m->input, &m->held, m->element_size);
}

static int line_size(const move *m) { return m->step->before.mesh->sizes[m->step->axis]; }

static int line_member(const move *m, int place) {
  return mesh_moved(m->step->before.mesh, m->old_member, m->step->axis, place);
}

static box line_slice(const move *m, const distribution *d, int place) {
  return slice_of(d, line_member(m, place));
}

static void run_on_line(const move *m, operation collective) {
  int *ranks = arena_ints(m->scratch, (size_t)line_size(m), 0);
  for (int i = 0; i < line_size(m); i++) ranks[i] = m->step->before.mesh->ranks[line_member(m, i)];
  collective.dtype = m->step->before.whole.dtype;
  collective.reduction = placement_reduction(m->step->before.placements[m->step->axis]);
  group_run(group_subgroup(m->group, ranks, line_size(m)), &collective, 1, what);
}

/* The first shard of a line is its largest, and the others are padded to that. */
static void gather(const move *m) {
  box first = line_slice(m, &m->step->before, 0);
  int64_t count = box_count(&first);
  char *mine = new_buffer(m, count), *all = new_buffer(m, count * line_size(m));
  copy_overlap(mine, &m->held, m->input, &m->held, m->element_size);
  run_on_line(m, (operation){OPERATION_ALL_GATHER, .input = mine, .output = all, .count = count});
  for (int i = 0; i < line_size(m); i++) {
    box part = line_slice(m, &m->step->before, i);
    copy_overlap(m->output, &m->wanted, all + i * count * m->element_size, &part, m->element_size);
  }
}

static void reduce_and_scatter(const move *m) {
  box first = line_slice(m, &m->step->after, 0);
  int64_t count = box_count(&first);
  char *all = new_buffer(m, count * line_size(m)), *mine = new_buffer(m, count);
  for (int i = 0; i < line_size(m); i++) {
    box part = line_slice(m, &m->step->after, i);
    copy_overlap(all + i * count * m->element_size, &part, m->input, &m->held, m->element_size);
  }
  run_on_line(m, (operation){OPERATION_REDUCE_SCATTER, .input = all, .output = mine, .count = count});
  copy_overlap(m->output, &m->wanted, mine, &m->wanted, m->element_size);
}

static void reduce(const move *m) {
  int64_t count = box_count(&m->wanted);
  if (m->step->kind == REDISTRIBUTE_REDUCE_SCATTER)
    reduce_and_scatter(m);
  else
    run_on_line(m, (operation){OPERATION_ALL_REDUCE, .input = m->input, .output = m->output, .count = count});
  if (m->step->before.placements[m->step->axis].kind != PS_PARTIAL_AVERAGE) return;
  for (int64_t i = 0; i < count; i++) {
    if (m->step->before.whole.dtype == DTYPE_F32)
      ((float *)m->output)[i] /= (float)line_size(m);
    else
      ((double *)m->output)[i] /= line_size(m);
  }
}

static void swap_parts(const move *m) {
  int64_t *sent = arena_alloc(m->scratch, (size_t)line_size(m), sizeof *sent);
  int64_t *received = arena_alloc(m->scratch, (size_t)line_size(m), sizeof *received);
  box *arriving = arena_alloc(m->scratch, (size_t)line_size(m), sizeof *arriving);
  char *out = new_buffer(m, box_count(&m->held)), *in = new_buffer(m, box_count(&m->wanted)), *next = out;
  for (int i = 0; i < line_size(m); next += sent[i++] * m->element_size) {
    box theirs = line_slice(m, &m->step->before, i), wanted = line_slice(m, &m->step->after, i), leaving;
    received[i] = overlap(&theirs, &m->wanted, &arriving[i]);
    sent[i] = overlap(&m->held, &wanted, &leaving);
    if (sent[i]) copy_overlap(next, &leaving, m->input, &m->held, m->element_size);
  }
  run_on_line(m, (operation){OPERATION_ALL_TO_ALL, .input = out, .output = in, .input_counts = sent,
                             .output_counts = received});
  for (int i = 0; i < line_size(m); in += received[i++] * m->element_size)
    if (received[i]) copy_overlap(m->output, &m->wanted, in, &arriving[i], m->element_size);
}

/* A receiver takes from its own replica where it is in one; others are spread over the replicas. */
static bool supplies(const redistribution_step *step, int sender, int receiver) {
  const ps_mesh *mesh = step->before.mesh;
  int model = mesh_member_of(mesh, step->after.mesh->ranks[receiver]);
  if (model == NO_MEMBER) model = receiver % mesh->member_count;
  for (int axis = 0; axis < mesh->axis_count; axis++)
    if (step->before.placements[axis].kind == PS_REPLICATE &&
        mesh_place(mesh, sender, axis) != mesh_place(mesh, model, axis))
      return false;
  return true;
}

typedef struct transfers {
  operation *items;
  box *parts;
  int count;
} transfers;

static void add_transfer(const move *m, transfers *list, operation_kind kind, int sender, int receiver) {
  const redistribution_step *step = m->step;
  if (sender == NO_MEMBER || receiver == NO_MEMBER || !supplies(step, sender, receiver)) return;
  box held = slice_of(&step->before, sender), wanted = slice_of(&step->after, receiver), part;
  int from = step->before.mesh->ranks[sender], to = step->after.mesh->ranks[receiver];
  int64_t count = overlap(&held, &wanted, &part);
  if (!count || from == to) return;
  char *buffer = new_buffer(m, count);
  if (kind == OPERATION_SEND) copy_overlap(buffer, &part, m->input, &held, m->element_size);
  list->items = arena_grow(m->scratch, list->items, (size_t)list->count, sizeof *list->items);
  list->parts = arena_grow(m->scratch, list->parts, (size_t)list->count, sizeof *list->parts);
  list->parts[list->count] = part;
  list->items[list->count++] = (operation){kind,
                                           step->before.whole.dtype,
                                           .peer = kind == OPERATION_SEND ? to : from,
                                           .input = buffer,
                                           .output = buffer,
                                           .count = count};
}

static void exchange(const move *m) {
  transfers list = {0};
  for (int i = 0; i < m->step->after.mesh->member_count; i++)
    add_transfer(m, &list, OPERATION_SEND, m->old_member, i);
  int sends = list.count;
  for (int i = 0; i < m->step->before.mesh->member_count; i++)
    add_transfer(m, &list, OPERATION_RECV, i, m->new_member);
  if (list.count) group_run(m->group, list.items, list.count, what);
  copy_overlap(m->output, &m->wanted, m->input, &m->held, m->element_size);
  for (int i = sends; i < list.count; i++)
    copy_overlap(m->output, &m->wanted, list.items[i].output, &list.parts[i], m->element_size);
}

static void redistribute(arena *a, ps_group *group, const distribution *from, const distribution *to,
                         const void *input, void *output) {
  static void (*const movers[])(const move *) = {
      [REDISTRIBUTE_KEEP] = keep_own,         [REDISTRIBUTE_FIRST_ONLY] = keep_own,
      [REDISTRIBUTE_ALL_GATHER] = gather,     [REDISTRIBUTE_ALL_REDUCE] = reduce,
      [REDISTRIBUTE_REDUCE_SCATTER] = reduce, [REDISTRIBUTE_ALL_TO_ALL] = swap_parts,
      [REDISTRIBUTE_EXCHANGE] = exchange};
  int limit = from->mesh->rank_limit > to->mesh->rank_limit ? from->mesh->rank_limit : to->mesh->rank_limit;
  if (limit > ps_group_size(group))
    fail(a->context, PS_ERROR_USAGE, "a mesh holds rank %d, but the group has only %d ranks", limit - 1,
         ps_group_size(group));
  redistribution_steps steps = plan_redistribution(a, from, to);
  arena *previous = arena_new(a);
  for (int i = 0; i < steps.count; i++) {
    const redistribution_step *step = &steps.items[i];
    move m = {arena_new(a),
              group,
              step,
              mesh_member_of(step->before.mesh, ps_group_rank(group)),
              mesh_member_of(step->after.mesh, ps_group_rank(group)),
              dtype_size(from->whole.dtype),
              .input = input};
    m.held = slice_of(&step->before, m.old_member);
    m.wanted = slice_of(&step->after, m.new_member);
    input = m.output = i + 1 == steps.count ? output : new_buffer(&m, box_count(&m.wanted));
    if (m.old_member != NO_MEMBER || m.new_member != NO_MEMBER) movers[step->kind](&m);
    arena_free(previous);
    previous = m.scratch;
  }
}

ps_status ps_redistribute(ps_context *context, ps_group *group, const ps_distribution *from,
                          const ps_distribution *to, const void *input, void *output) {
  trap t;
  if (TRAP(context, &t)) {
    distribution before = distribution_read(context, from), after = distribution_read(context, to);
    redistribute(&t.scratch, group, &before, &after, input, output);
  }
  return trap_close(&t);
}

ps_status ps_redistribute_gradient(ps_context *context, ps_group *group, const ps_distribution *from,
                                   const ps_distribution *to, const void *output_gradient,
                                   void *input_gradient) {
  trap t;
  if (TRAP(context, &t)) {
    distribution of_input = distribution_read(context, from), of_output = distribution_read(context, to);
    of_input = distribution_reduced(&of_input);
    of_output = distribution_reduced(&of_output);
    redistribute(&t.scratch, group, &of_output, &of_input, output_gradient, input_gradient);
  }
  return trap_close(&t);
}

ps_status ps_distribution_assemble(ps_context *context, const ps_distribution *given,
                                   const void *const *slices, void *whole) {
  trap t;
  if (TRAP(context, &t)) {
    distribution d = distribution_read(context, given);
    for (int axis = 0; axis < d.mesh->axis_count; axis++)
      if (placement_is_partial(d.placements[axis]))
        fail(context, PS_ERROR_USAGE, "axis '%s' is partial; reduce it with ps_redistribute first",
             d.mesh->names[axis]);
    box all = box_whole(&d.whole);
    for (int member = 0; member < d.mesh->member_count; member++) {
      box slice = slice_of(&d, member);
      copy_overlap(whole, &all, slices[member], &slice, dtype_size(d.whole.dtype));
    }
  }
  return trap_close(&t);
}
