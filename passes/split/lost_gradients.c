#include "passes/split/lost_gradients.h"

#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"

/* Whether each micro-batch makes the value anew: it is no constant, and no buffer that is added to in place.
 */
static bool *find_fresh_values(arena *a, const module *m) {
  bool *fresh = arena_alloc(a, (size_t)m->value_count, sizeof *fresh);
  bool *lasts = arena_alloc(a, (size_t)m->value_count, sizeof *lasts);
  for (int v = 0; v < m->value_count; v++) {
    const op *o = value_op(m, v);
    int updated =
        is_paddle(m) && paddle_works_in_place(o) && v == o->first_result ? op_args(m, o)[0] : NO_VALUE;
    lasts[v] = updated != NO_VALUE ? lasts[updated] : !o->arg_count && m->dialect->persists(m, v);
    fresh[v] = !lasts[v] && (o->arg_count || (o->traits & (TRAIT_RECEIVES | TRAIT_TAKES)));
  }
  return fresh;
}

static void list_gradients(arena *a, const module *m, name_map *gradients) {
  const bool *fresh = find_fresh_values(a, m);
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if ((o->traits & TRAIT_KEEPS) && fresh[op_args(m, o)[0]])
      name_map_add(gradients, m->dialect->shared_name(m, o), 0);
  }
}

const char *find_lost_gradients(arena *a, const ps_plan *plan, const rank_plan *rank) {
  if (plan->layout.micro_batches == 1) return NULL;
  name_map gradients = {.arena = a};
  for (const sub_program *p = rank->programs; p < rank->programs + rank->program_count; p++)
    if (p->type >= JOB_RECV_BACKWARD && p->type != JOB_OPT) list_gradients(a, p->body, &gradients);
  const module *opt = rank->programs[plan_program_index(plan, rank->jobs.items[rank->jobs.count - 1])].body;
  const char *first = NULL;
  int count = 0;
  for (int i = 0; i < opt->op_count; i++) {
    const char *name = opt->ops[i].traits & TRAIT_TAKES ? opt->dialect->shared_name(opt, &opt->ops[i]) : NULL;
    if (name && name_map_get(&gradients, name) >= 0 && !count++) first = name;
  }
  if (!count) return NULL;
  return arena_format(
      a,
      "rank %d: opt takes the gradient %s%s, which nothing accumulates, so the update would see "
      "only the first of %d micro-batches; apply gradient merge before splitting, or use one "
      "micro-batch",
      rank->rank, first, count > 1 ? arena_format(a, " and %d more", count - 1) : "",
      plan->layout.micro_batches);
}
