/* Paddle writes -1 for a size that is open, and does not say which. On an input, the first axis is the batch
 * and any other is the sequence. Other values follow their op's operands. */
#include <inttypes.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "ir/paddle/dialect.h"
#include "passes/paddle/prepare.h"

typedef struct filling {
  module *out;
  const module *m;
  const ps_layout *layout;
} filling;

static int open_axes(const type *t) {
  int count = 0;
  for (int i = 0; i < t->rank; i++) count += t->dims[i] < 0;
  for (int i = 0; i < t->part_count; i++) count += open_axes(&t->parts[i]);
  return count;
}

static const type *filled_operand(const filling *f, const op *o, int i) {
  int v = i < o->arg_count ? op_args(f->m, o)[i] : NO_VALUE;
  return v == NO_VALUE ? NULL : value_type(f->out, v);
}

static bool is_named(const op *o, const char *name) {
  const char *own = paddle_short_name(o);
  return strncmp(own, name, strlen(name)) == 0 &&
         strspn(own + strlen(name), "_") == strlen(own + strlen(name));
}

/* The size that an open first axis has on the op's operands. */
static int64_t operand_rows(const filling *f, const op *o) {
  for (int i = 0; i < o->arg_count; i++) {
    if (!filled_operand(f, o, i)) continue;
    const type *was = arg_type(f->m, o, i), *is = filled_operand(f, o, i);
    if (was->parts) was = was->parts, is = is->parts;
    if (was->rank && was->dims[0] < 0) return is->dims[0];
  }
  return f->layout->micro_batch_size;
}

static void fill_axes(const filling *f, const op *o, type *t) {
  for (int i = 0; i < t->rank; i++) {
    if (t->dims[i] >= 0) continue;
    bool is_first = i == 0 || (i == 1 && t->dims[0] == 0); /* an xshape has a 0 before its tensor's axes */
    t->dims[i] = is_first ? operand_rows(f, o) : f->layout->sequence;
    if (!t->dims[i])
      fail_at(f->m->store->context, op_location(f->m, o), "axis %d of this op's result is open too; give %s",
              i, is_first ? "--micro-batch-size" : "--sequence");
  }
}

/* Where the op keeps the number of its operand's elements, that decides the last open axis. */
static void keep_count(const type *from, const type *open, type *t) {
  int axis = t->rank - 1;
  while (open->dims[axis] >= 0) axis--;
  t->dims[axis] = 1;
  int64_t count = type_bytes(from) > 0 ? type_count(from) : 0;
  t->dims[axis] = type_bytes(t) > 0 ? count / type_count(t) : 0;
}

static void permute(const op *o, const type *from, type *t) {
  const attr *perm = op_attr(o, "perm");
  for (int i = 0; perm && perm->kind == ATTR_LIST && i < perm->count && i < t->rank; i++) {
    int64_t axis = perm->items[i].integer;
    if (axis >= -from->rank && axis < from->rank)
      t->dims[i] = from->dims[axis < 0 ? axis + from->rank : axis];
  }
}

/* The last two axes; those before them broadcast. */
static void multiply(const filling *f, const op *o, type *t) {
  const type *a = filled_operand(f, o, 0), *b = filled_operand(f, o, 1);
  if (!a || !b || a->rank < 2 || b->rank < 2 || t->rank < 2) return;
  const attr *flips_a = op_attr(o, "transpose_x"), *flips_b = op_attr(o, "transpose_y");
  t->dims[t->rank - 2] = a->dims[a->rank - (flips_a && flips_a->integer ? 1 : 2)];
  t->dims[t->rank - 1] = b->dims[b->rank - (flips_b && flips_b->integer ? 2 : 1)];
}

/* A reduction's axes are its second operand. */
static void drop_axes(const filling *f, const op *o, const type *from, type *t) {
  const attr *axes = filled_operand(f, o, 1) ? op_attr(value_op(f->m, op_args(f->m, o)[1]), "value") : NULL;
  if (!axes || axes->kind != ATTR_LIST || t->rank + axes->count != from->rank) return;
  for (int axis = 0, kept = 0; axis < from->rank && kept < t->rank; axis++) {
    bool dropped = false;
    for (int i = 0; i < axes->count; i++)
      dropped |= axes->items[i].integer == axis || axes->items[i].integer == axis - from->rank;
    if (!dropped) t->dims[kept++] = from->dims[axis];
  }
}

static bool keeps_count(const op *o) {
  return is_named(o, "reshape") || is_named(o, "flatten") || is_named(o, "squeeze") ||
         is_named(o, "unsqueeze");
}

/* Each "-1" in a type's spelling is one of its open axes, in order. */
static const char *respell(arena *a, const type *open, const type *t) {
  writer out = {.arena = a};
  const char *at = open->spelling;
  for (int part = 0; part < (open->parts ? open->part_count : 1); part++) {
    const type *was = open->parts ? &open->parts[part] : open, *is = open->parts ? &t->parts[part] : t;
    for (int i = 0; i < was->rank; i++) {
      const char *mark = was->dims[i] < 0 ? strstr(at, "-1") : NULL;
      if (!mark) continue;
      write_format(&out, "%.*s%" PRId64, (int)(mark - at), at, is->dims[i]);
      at = mark + 2;
    }
  }
  write_text(&out, at);
  return writer_text(&out);
}

static const type *fill_result(const filling *f, const op *o, int result) {
  const type *open = result_type(f->m, o, result), *first = result ? NULL : filled_operand(f, o, 0);
  bool moves_axes =
      first && !open->parts && (keeps_count(o) || is_named(o, "transpose") || is_named(o, "matmul"));
  for (int i = 0; !moves_axes && i < o->arg_count; i++) {
    int k = (result + i) % o->arg_count; /* a gradient op's results are in the order of its operands */
    if (filled_operand(f, o, k) && strcmp(arg_type(f->m, o, k)->spelling, open->spelling) == 0)
      return filled_operand(f, o, k);
  }
  type *t = arena_copy(f->out->store, open, 1, sizeof *t);
  type *parts =
      open->parts ? arena_copy(f->out->store, open->parts, (size_t)open->part_count, sizeof *t) : NULL;
  for (int i = 0; parts && i < t->part_count; i++) fill_axes(f, o, &parts[i]);
  t->parts = parts;
  if (moves_axes && is_named(o, "transpose")) permute(o, first, t);
  if (moves_axes && is_named(o, "matmul")) multiply(f, o, t);
  if (first && (is_named(o, "sum") || is_named(o, "mean") || is_named(o, "max"))) drop_axes(f, o, first, t);
  if (moves_axes && keeps_count(o) && open_axes(open) == 1) keep_count(first, open, t);
  fill_axes(f, o, t);
  t->spelling = respell(f->out->store, open, t);
  return t;
}

const module *paddle_fill_sizes(arena *store, const module *m, const ps_layout *layout) {
  filling f = {copy_module(store, m), m, layout};
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    for (int i = 0; i < o->result_count; i++)
      if (open_axes(result_type(m, o, i))) f.out->values[o->first_result + i].type = fill_result(&f, o, i);
  return f.out;
}
