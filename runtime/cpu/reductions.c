/* sum, mean, sum_to and square_sum. */
#include "ir/ops/geometry.h"
#include "runtime/cpu/kernels.h"
#include "runtime/cpu/walk.h"
#include "runtime/device/scalars.h"

/* Both walks are through the argument: one over the axes that the result keeps, one over the others. */
typedef struct sum_settings {
  pieces results;
  walk kept, summed;
  double divisor;
  dtype element;
  bool may_accumulate;
} sum_settings;

static void finish(const work *w, int64_t at, const double *totals, int64_t count) {
  const sum_settings *s = w->settings;
  reals y = reals_at(w, 1, at);
  bool adds = s->may_accumulate && w->call->accumulate;
  for (int64_t i = 0; i < count; i++) {
    float result = (float)(s->divisor == 1 ? totals[i] : totals[i] / s->divisor);
    set_real(y, i, adds ? real_at(y, i) + result : result);
  }
}

/* The last axis is summed, so each result adds up runs of consecutive elements. */
static void sum_rows_item(const work *w, int64_t item) {
  const sum_settings *s = w->settings;
  for (int64_t at = piece_start(s->results, item); at < piece_end(s->results, item); at++) {
    reals x = reals_at(w, 0, walk_run_at(&s->kept, at, at + 1).offsets[0]);
    double total = 0;
    for (int64_t i = 0; i < s->summed.count; i += walk_innermost(&s->summed).size) {
      walk_run run = walk_run_at(&s->summed, i, s->summed.count);
      total += w->routines->sum(reals_from(x, run.offsets[0]), run.length);
    }
    finish(w, at, &total, 1);
  }
}

/* The last axis is kept, so neighbouring results are summed together. */
static void sum_columns_item(const work *w, int64_t item) {
  const sum_settings *s = w->settings;
  walk_axis down = walk_innermost(&s->summed);
  for (int64_t at = piece_start(s->results, item), end = piece_end(s->results, item); at < end;) {
    walk_run columns = walk_run_at(&s->kept, at, smaller(end, at + SUM_COLUMNS));
    double totals[SUM_COLUMNS] = {0};
    for (int64_t i = 0; i < s->summed.count; i += down.size) {
      int64_t offset = columns.offsets[0] + walk_run_at(&s->summed, i, i + 1).offsets[0];
      w->routines->sum_columns(totals, reals_at(w, 0, offset), down.size, columns.length, down.strides[0]);
    }
    finish(w, at, totals, columns.length);
    at += columns.length;
  }
}

static void sum_integers_item(const work *w, int64_t item) {
  const sum_settings *s = w->settings;
  walk_axis inner = walk_innermost(&s->summed);
  for (int64_t at = piece_start(s->results, item); at < piece_end(s->results, item); at++) {
    int64_t first = walk_run_at(&s->kept, at, at + 1).offsets[0];
    uint64_t total = 0;
    for (int64_t i = 0; i < s->summed.count; i += inner.size) {
      int64_t start = first + walk_run_at(&s->summed, i, i + 1).offsets[0];
      for (int64_t j = 0; j < inner.size; j++)
        total += (uint64_t)load_integer(w->data[0], s->element, start + j * inner.strides[0]);
    }
    ((uint64_t *)w->data[1])[at] = total;
  }
}

kernel cpu_sum(cpu_device *d, const module *m, const op *o) {
  const type *x = arg_type(m, o, 0);
  type y = o->kind == OP_SUM_TO ? *written_type(m, o) : reduced_shape(o, x);
  walk_axis kept[MAX_RANK], summed[MAX_RANK];
  for (int i = 0; i < x->rank; i++) {
    int axis_of_y = i - (x->rank - y.rank);
    kept[i] = summed[i] = (walk_axis){x->dims[i], {type_extent(x, i + 1, x->rank), 0}};
    (axis_of_y < 0 || y.dims[axis_of_y] == 1 ? kept : summed)[i].size = 1;
  }
  sum_settings s = {.kept = walk_of(d->base.arena, kept, x->rank),
                    .summed = walk_of(d->base.arena, summed, x->rank),
                    .element = x->dtype,
                    .may_accumulate = o->kind == OP_SUM_TO};
  s.divisor = o->kind == OP_MEAN ? (double)s.summed.count : 1;
  s.results = pieces_of(s.kept.count, s.summed.count);
  bool by_columns = walk_innermost(&s.kept).strides[0] == 1;
  if (by_columns) s.results.each = round_up(s.results.each, SUM_COLUMNS);
  item_function *each = !is_computed_real(x->dtype) ? sum_integers_item
                        : by_columns                ? sum_columns_item
                                                    : sum_rows_item;
  return cpu_item_kernel(d, each, piece_count(s.results), &s, sizeof s);
}

static void square_sum_item(const work *w, int64_t item) {
  const pieces *elements = w->settings;
  ((double *)w->shared)[item] =
      w->routines->square_sum(floats(w, 0) + piece_start(*elements, item), piece_size(*elements, item));
}

static bool run_square_sum(const void *settings, const kernel_call *call) {
  int64_t items = piece_count(*(const pieces *)settings);
  cpu_for_each(call, settings, square_sum_item, items);
  const double *parts = cpu_shared(call);
  double total = 0;
  for (int64_t i = 0; i < items; i++) total += parts[i];
  *(double *)call->data[1] = total;
  return true;
}

kernel cpu_square_sum(cpu_device *d, const module *m, const op *o) {
  pieces elements = pieces_of(type_count(arg_type(m, o, 0)), 1);
  cpu_reserve(d, piece_count(elements) * (int64_t)sizeof(double), 0);
  return cpu_kernel(d, run_square_sum, &elements, sizeof elements);
}
