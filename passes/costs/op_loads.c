#include "passes/costs/op_loads.h"

#include <math.h>
#include <string.h>

#include "ir/mesh_ops.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/remake.h"
#include "passes/costs/hardware_ops.h"
#include "passes/costs/hints.h"
#include "passes/costs/mesh_costs.h"
#include "passes/costs/profile_file.h"
#include "passes/precision/working_copies.h"

static double bytes_of(const module *m, int v) { return (double)type_bytes(value_type(m, v)); }

/* For each op, the one that bears its costs: itself, or the first user of one that is made at its use. */
static int *find_bearers(arena *a, const module *m) {
  int *bearers = arena_ints(a, (size_t)m->op_count, 0);
  for (int i = 0; i < m->op_count; i++) bearers[i] = i;
  for (int i = m->op_count - 1; i >= 0; i--) {
    for (int k = 0; k < m->ops[i].arg_count; k++) {
      int maker = m->values[op_args(m, &m->ops[i])[k]].op;
      if (m->ops[maker].traits & TRAIT_MADE_AT_USE) bearers[maker] = i;
    }
  }
  return bearers;
}

static double *find_crossing(arena *a, arena *scratch, const module *m) {
  double *crossing = arena_alloc(a, (size_t)m->op_count + 1, sizeof *crossing);
  int *last_use = arena_ints(scratch, (size_t)m->value_count, NO_OP);
  for (int i = 0; i < m->op_count; i++)
    for (int k = 0; k < m->ops[i].arg_count; k++) last_use[op_args(m, &m->ops[i])[k]] = i;
  for (int v = 0; v < m->value_count; v++) {
    if (last_use[v] == NO_OP || (value_op(m, v)->traits & TRAIT_MADE_AT_USE)) continue;
    crossing[m->values[v].op + 1] += bytes_of(m, v);
    crossing[last_use[v] + 1] -= bytes_of(m, v);
  }
  for (int i = 0; i < m->op_count; i++) crossing[i + 1] = fmax(0, crossing[i + 1] + crossing[i]);
  return crossing;
}

/* As one stage, whose ops have their origins in `forward`. */
static const module *with_backward(arena *scratch, const module *forward, const ps_layout *layout) {
  module *numbered = copy_module(scratch, forward);
  for (int i = 0; i < numbered->op_count; i++) {
    numbered->ops[i].origin = i;
    numbered->ops[i].stage = 0;
  }
  return add_working_copies(scratch,
                            remake_values(scratch, differentiate(scratch, numbered, layout), layout));
}

/* An op that backward makes again has the name of the first, and a suffix. */
static void add_remade_times(arena *scratch, const op_loads *loads, const ps_layout *layout) {
  const module *m = with_backward(scratch, loads->m, layout);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    const char *suffix = o->result_count ? strrchr(m->values[o->first_result].name, '@') : NULL;
    if (suffix && (strcmp(suffix, "@anew") == 0 || strcmp(suffix, "@remade") == 0))
      loads->times[o->origin].backward_b += loads->times[o->origin].forward;
  }
}

op_loads find_loads_on(arena *a, const module *m, const program_origin *from, const ps_layout *layout,
                       const hardware *h) {
  arena *scratch = arena_new(a);
  op_loads loads = {.m = m, .link = estimate_link(), .hardware = h};
  loads.times = h && !layout->costs ? time_ops(a, m, h) : estimate_ops(a, m);
  if (layout->costs && from) apply_source_profile(scratch, m, loads.times, &loads.link, from, layout->costs);
  if (layout->costs && !from) read_profile(scratch, layout->costs, m, loads.times, &loads.link);
  if (h) loads.link = pipeline_link(h, layout->pp * layout_grid_size(layout));
  if (layout_grid_size(layout) > 1) add_collective_times(m, loads.times, h, loads.link, layout);
  if (h && !layout->costs) add_remade_times(scratch, &loads, layout);
  loads.crossing = find_crossing(a, scratch, m);
  const int *bearers = find_bearers(scratch, m);
  for (int i = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_MADE_AT_USE)) continue;
    op_costs own = loads.times[i], *bearer = &loads.times[bearers[i]];
    loads.times[i] = (op_costs){0};
    if (bearers[i] == i) continue;
    bearer->forward += own.forward;
    bearer->opt += own.opt;
    bearer->gather += own.gather;
    bearer->reduce_grad += own.reduce_grad;
  }
  arena_free(scratch);
  return loads;
}

op_loads find_loads(arena *a, const module *m, const program_origin *from, const ps_layout *layout) {
  const hardware *h = layout->hardware ? hardware_find(a, layout->hardware, layout->network) : NULL;
  return find_loads_on(a, m, from, layout, h);
}

void add_memory_loads(arena *a, op_loads *loads, const ps_layout *layout) {
  arena *scratch = arena_new(a);
  const int *bearers = find_bearers(scratch, loads->m);
  const module *m = with_backward(scratch, loads->m, layout);
  bool *saved = arena_alloc(scratch, (size_t)m->value_count, sizeof *saved);
  bool *held = arena_alloc(scratch, (size_t)m->value_count, sizeof *held);
  loads->memory = arena_alloc(a, (size_t)loads->m->op_count, sizeof *loads->memory);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    op_memory *load = &loads->memory[bearers[o->origin]];
    if (o->traits & TRAIT_PERSISTS) load->fixed += bytes_of(m, o->first_result);
    if (o->role == ROLE_FORWARD) load->saved += op_hint(m, o, PS_HINT_BYTES, 0);
    for (int k = 0; o->role == ROLE_BACKWARD && k < o->arg_count; k++) {
      int v = op_args(m, o)[k];
      if (value_op(m, v)->traits & TRAIT_PERSISTS) continue;
      if (value_op(m, v)->role == ROLE_FORWARD && !saved[v]) load->saved += bytes_of(m, v);
      if (op_accumulates(o) && !held[v]) load->held += bytes_of(m, v);
      saved[v] = true;
      held[v] |= op_accumulates(o);
    }
  }
  arena_free(scratch);
}

double cut_time(const op_loads *loads, int i) {
  return loads->crossing[i] > 0 ? loads->link.latency + loads->crossing[i] / loads->link.bytes_per_microsecond
                                : 0;
}

/* A job's memory only falls after forward, so forward takes the more of what backward_b and backward_w need.
 */
static void set_memory(stage_costs *stage, op_memory sum, double input, bool recomputes) {
  stage->fixed_memory = sum.fixed + (recomputes ? sum.saved : 0);
  stage->forward_memory = fmax(1, recomputes ? input : fmax(sum.saved, sum.held));
  stage->backward_w_memory = recomputes ? 0 : -sum.held;
  stage->backward_b_memory = -stage->forward_memory - stage->backward_w_memory;
}

/* Whole nanoseconds, which print briefly. */
static double rounded(double microseconds) { return round(1000 * microseconds) / 1000; }

stage_costs *sum_stage_costs(arena *a, const op_loads *loads, const int *cuts, const bool *recompute,
                             int stage_count) {
  stage_costs *stages = arena_alloc(a, (size_t)stage_count, sizeof *stages);
  for (int s = 0; s < stage_count; s++) {
    op_costs time = {0};
    op_memory memory = {0};
    for (int i = cuts[s]; i < cuts[s + 1]; i++) {
      add_op_costs(&time, loads->times[i]);
      const op_memory *used = loads->memory ? &loads->memory[i] : &(op_memory){0};
      memory = (op_memory){memory.fixed + used->fixed, memory.saved + used->saved, memory.held + used->held};
    }
    bool recomputes = recompute[s] && time.backward_b + time.backward_w > 0;
    stages[s] = (stage_costs){.forward = rounded(time.forward),
                              .backward_b = rounded(time.backward_b + (recomputes ? time.forward : 0)),
                              .backward_w = rounded(time.backward_w),
                              .transfer = rounded(cut_time(loads, cuts[s + 1])),
                              .reduce_grad = rounded(time.reduce_grad),
                              .opt = rounded(time.opt)};
    if (loads->memory) set_memory(&stages[s], memory, loads->crossing[cuts[s]], recomputes);
  }
  return stages;
}
