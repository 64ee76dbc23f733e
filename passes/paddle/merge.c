/* Gradient merge bakes its number of micro-batches into the program, as a factor on each sum. */
#include <math.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"
#include "passes/paddle/prepare.h"

static bool is_merged_sum(const module *m, int v) {
  const char *name = m->dialect->shared_name(m, value_op(m, v));
  return name && strstr(name, "@GRAD@MERGE");
}

/* 0 where the op is not the one that averages. An all-reduce in place may come between a sum and that op. */
static double merged_count(const module *m, const op *o, const bool *is_sum) {
  const int *args = op_args(m, o);
  if (strcmp(o->name, "pd_op.scale_") != 0 || o->arg_count != 2 || args[0] == NO_VALUE || args[1] == NO_VALUE)
    return 0;
  const attr *after = op_attr(o, "bias_after_scale"), *factor = op_attr(value_op(m, args[1]), "value");
  if (!is_sum[args[0]] || (after && after->integer) || !factor) return 0;
  if (factor->kind != ATTR_FLOAT) return factor->kind == ATTR_INT && factor->integer == 1;
  double count = round(1 / factor->real);
  return fabs(count * factor->real - 1) < 1e-4 ? count : 0;
}

void paddle_check_merge(const module *m, int micro_batches) {
  arena *a = arena_new(m->tables);
  bool *is_sum = arena_alloc(a, (size_t)m->value_count, sizeof *is_sum);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    double count = merged_count(m, o, is_sum);
    if (count > 0 && count != micro_batches)
      fail_at(
          a->context, op_location(m, o),
          "gradient merge divides by %.0f, but a step has %d micro-batches; give --micro-batches %.0f, or "
          "make the program with accumulate_steps = %d",
          count, micro_batches, count, micro_batches);
    if (count > 0) break;
    int first = paddle_works_in_place(o) ? op_args(m, o)[0] : NO_VALUE;
    if (o->result_count)
      is_sum[o->first_result] = first == NO_VALUE ? is_merged_sum(m, o->first_result) : is_sum[first];
  }
  arena_free(a);
}
