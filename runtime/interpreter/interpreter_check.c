/* What is refused before anything is allocated. */
#include <stdlib.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/dialect.h"
#include "runtime/interpreter/host_kernels.h"
#include "runtime/interpreter/interpreter_code.h"

enum { MOST_LISTED = 40 };

typedef struct refusal {
  const char *form; /* such as "linear on f16" */
  const char *first;
  int count;
} refusal;

typedef struct refusals {
  name_map by_form;
  refusal *items;
} refusals;

bool interpreter_runs_itself(const op *o) {
  switch (o->kind) {
    case OP_INPUT:
    case OP_PARAM:
    case OP_STATE:
    case OP_OUTPUT:
    case OP_REPORT:
    case OP_SEND:
    case OP_RECV:
    case OP_KEEP:
    case OP_TAKE: return true;
    default: return false;
  }
}

static const char *describe_form(arena *a, const module *m, const op *o) {
  if (o->kind == OP_OPAQUE) return o->name;
  unsigned used = 0;
  for (int i = 0; i < o->arg_count; i++) used |= 1U << arg_type(m, o, i)->dtype;
  for (int i = 0; i < o->result_count; i++) used |= 1U << result_type(m, o, i)->dtype;
  writer out = {.arena = a};
  write_text(&out, o->name);
  const char *joint = " on ";
  for (dtype element = 0; element < DTYPE_OTHER; element++) {
    if (!(used >> element & 1)) continue;
    write_format(&out, "%s%s", joint, dtype_name(element));
    joint = ", ";
  }
  return writer_text(&out);
}

static void refuse_op(arena *a, refusals *list, const module *m, const op *o) {
  const char *form = describe_form(a, m, o);
  int index = name_map_get(&list->by_form, form);
  if (index < 0) {
    list->items = arena_grow(a, list->items, list->by_form.count, sizeof *list->items);
    index = name_map_add(&list->by_form, form, (int)list->by_form.count);
    list->items[index] = (refusal){.form = form, .first = describe_op(a, m, o)};
  }
  list->items[index].count++;
}

static void check_ops(arena *a, const ps_plan *plan, const device_table *table) {
  refusals list = {.by_form.arena = a, .items = arena_grow(a, NULL, 0, sizeof *list.items)};
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++) {
    for (int p = 0; p < rank->program_count; p++) {
      const module *m = rank->programs[p].body;
      for (const op *o = m->ops; o < m->ops + m->op_count; o++)
        if (!interpreter_runs_itself(o) && !(o->traits & TRAIT_MESH) && !host_supports(table, m, o) &&
            !table->supports(m, o))
          refuse_op(a, &list, m, o);
    }
  }
  if (!list.by_form.count) return;
  writer out = {.arena = a};
  for (size_t i = 0; i < list.by_form.count && i < MOST_LISTED; i++) {
    const refusal *r = &list.items[i];
    if (r->count == 1)
      write_format(&out, "\n  %s: %s", r->form, r->first);
    else
      write_format(&out, "\n  %s: %s and %d more", r->form, r->first, r->count - 1);
  }
  if (list.by_form.count > MOST_LISTED)
    write_format(&out, "\n  and %zu other kinds", list.by_form.count - MOST_LISTED);
  fail(a->context, PS_ERROR_INPUT,
       "the %s device has no kernel for these ops, so the program can be split and verified, but not run:%s",
       table->name, writer_text(&out));
}

void interpreter_check(arena *a, const ps_plan *plan, const device_table *table) {
  if (plan->kind == PLAN_OF_JOBS)
    fail(a->context, PS_ERROR_INPUT, "this plan has job lists but no programs to run; make one with `split`");
  if (plan->rank_count < plan->layout.pp)
    fail(a->context, PS_ERROR_INPUT, "the plan has %d of its %d ranks; give the plan of every rank",
         plan->rank_count, plan->layout.pp);
  arena *scratch = arena_new(a);
  check_ops(scratch, plan, table);
  arena_free(scratch);
  for (const rank_plan *rank = plan->ranks; rank < plan->ranks + plan->rank_count; rank++)
    if (!rank->memory)
      fail(a->context, PS_ERROR_INPUT, "rank %d has values of unknown size, so it cannot be run", rank->rank);
}
