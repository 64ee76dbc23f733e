#include "runtime/data/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "passes/autodiff/loss_terms.h"

#include "ir/dialect.h"

const held_tensor *held_tensor_named(const held_tensors *tensors, const char *name) {
  int index = name_map_get(&tensors->by_name, name);
  return index < 0 ? NULL : &tensors->items[index];
}

const holding *holding_of(const held_tensor *t, int rank) {
  for (int i = 0; i < t->holding_count; i++)
    if (t->holdings[i].rank == rank) return &t->holdings[i];
  return NULL;
}

static void hold(held_tensors *tensors, const rank_view *view, const char *name, const module *m, const op *o,
                 tensor_slice slice) {
  arena *a = tensors->by_name.arena;
  int index = name_map_add(&tensors->by_name, name, tensors->count);
  if (index == tensors->count) {
    tensors->items = arena_grow(a, tensors->items, (size_t)index, sizeof *tensors->items);
    tensors->items[tensors->count++] = (held_tensor){name, slice.whole, m, o, NULL, 0};
  }
  held_tensor *t = &tensors->items[index];
  if (!type_equal(&t->whole, &slice.whole))
    fail(a->context, PS_ERROR_INPUT, "%%%s is %s on rank %d, but %s elsewhere; give the two different names",
         name, describe_type(a, &slice.whole), view->rank, describe_type(a, &t->whole));
  if (!box_count(&slice.part)) return;
  if (t->holding_count && t->holdings[t->holding_count - 1].rank == view->rank) return;
  t->holdings = arena_grow(a, t->holdings, (size_t)t->holding_count, sizeof *t->holdings);
  t->holdings[t->holding_count++] = (holding){view->rank, slice.part, false};
}

/* The compiler names what it generates with an @. Of that, only the optimizer's state outlives a step. */
static bool outlives_step(const char *state) {
  const char *ending = strrchr(state, '@');
  return !ending || !strcmp(ending, "@mean") || !strcmp(ending, "@variance") || !strcmp(ending, "@velocity");
}

static tensor_slice unsliced(const type *t) { return (tensor_slice){*t, box_whole(t)}; }

static void list_op(catalog *c, const rank_view *view, const module *m, const op *o) {
  for (int i = 0; o->kind == OP_OUTPUT && i < o->arg_count; i++)
    hold(&c->outputs, view, m->values[op_args(m, o)[i]].name, m, o, unsliced(arg_type(m, o, i)));
  if (o->kind != OP_INPUT && o->kind != OP_PARAM && o->kind != OP_STATE) return;
  const char *name = m->dialect->shared_name(m, o);
  if (o->kind == OP_INPUT && loss_term_named(name, SHARE_PREFIX) >= 0) return;
  if (o->kind == OP_INPUT)
    hold(&c->inputs, view, name, m, o, unsliced(result_type(m, o, 0)));
  else if (o->kind == OP_PARAM || outlives_step(name))
    hold(o->kind == OP_PARAM ? &c->parameters : &c->states, view, name, m, o, rank_view_slice(view, m, o));
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const held_tensor *)a)->name, ((const held_tensor *)b)->name);
}

static void sort_by_name(held_tensors *tensors) {
  if (tensors->count) qsort(tensors->items, (size_t)tensors->count, sizeof *tensors->items, compare_names);
  tensors->by_name = (name_map){.arena = tensors->by_name.arena};
  for (int i = 0; i < tensors->count; i++) name_map_add(&tensors->by_name, tensors->items[i].name, i);
}

static bool overlaps_a_primary(const held_tensor *t, int index) {
  box shared;
  for (int i = 0; i < index; i++)
    if (t->holdings[i].primary && box_intersect(&t->holdings[i].part, &t->holdings[index].part, &shared))
      return true;
  return false;
}

static void choose_primaries(arena *a, held_tensors *tensors) {
  for (held_tensor *t = tensors->items; t != tensors->items + tensors->count; t++) {
    int64_t missing = type_count(&t->whole);
    for (int i = 0; i < t->holding_count && missing; i++) {
      t->holdings[i].primary = !overlaps_a_primary(t, i);
      if (t->holdings[i].primary) missing -= box_count(&t->holdings[i].part);
    }
    if (missing)
      fail(a->context, PS_ERROR_INPUT, "the ranks' slices of %%%s do not make up the whole", t->name);
  }
}

static void choose_one_per_replica(arena *a, const ps_plan *plan, held_tensors *outputs) {
  int *latest = arena_ints(a, (size_t)rank_view_of(plan, 0).replica_count, -1);
  for (int i = 0; i < outputs->count; i++)
    for (int k = 0; k < outputs->items[i].holding_count; k++) {
      holding *h = &outputs->items[i].holdings[k];
      int replica = rank_view_of(plan, h->rank).replica;
      h->primary = latest[replica] != i;
      latest[replica] = i;
    }
}

const catalog *catalog_of(arena *a, const ps_plan *plan) {
  catalog *c = arena_alloc(a, 1, sizeof *c);
  c->parameters = c->states = c->inputs = c->outputs =
      (held_tensors){arena_alloc(a, 1, sizeof(held_tensor)), 0, {.arena = a}};
  for (int rank = 0; rank < rank_view_count(plan); rank++) {
    rank_view view = rank_view_of(plan, rank);
    for (int p = 0; p < view.position->program_count; p++) {
      const module *m = view.position->programs[p].body;
      for (int i = 0; i < m->op_count; i++) list_op(c, &view, m, &m->ops[i]);
    }
  }
  sort_by_name(&c->parameters);
  sort_by_name(&c->states);
  sort_by_name(&c->inputs);
  sort_by_name(&c->outputs);
  choose_primaries(a, &c->parameters);
  choose_primaries(a, &c->states);
  choose_one_per_replica(a, plan, &c->outputs);
  return c;
}
