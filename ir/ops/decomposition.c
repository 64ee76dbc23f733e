#include "ir/ops/decomposition.h"

void decompose_op(module *m, const op *header, const int *args, const char *const *names, int *results) {
  results[0] = NO_VALUE;
  op_info_of(header->kind)->decompose(&(decomposition){m, *header, args, names, results, 0});
}

op part_of(const decomposition *d, op_kind kind) {
  op header = op_like(kind, &d->whole);
  for (int i = 0; i < d->whole.attr_count; i++)
    if (op_attr_spec(kind, d->whole.attrs[i].key)) header = op_with(d->m, header, d->whole.attrs[i]);
  return header;
}

static const char *step_name(decomposition *d) {
  return arena_format(d->m->store, "%s@step%d", d->names[0], d->steps++);
}

static int spell_named(decomposition *d, const char *name, op header, const int *args, int arg_count) {
  if (!op_info_of(header.kind)->decompose) return build_value(d->m, header, args, arg_count, name, NULL);
  int result;
  decompose_op(d->m, &header, args, &name, &result);
  return result;
}

int spell(decomposition *d, op header, const int *args, int arg_count) {
  return spell_named(d, step_name(d), header, args, arg_count);
}

int spell_as(decomposition *d, op header, const int *args, int arg_count, const type *given) {
  return build_value(d->m, header, args, arg_count, step_name(d), given);
}

void spell_result(decomposition *d, int i, op header, const int *args, int arg_count) {
  d->results[i] = spell_named(d, d->names[i], header, args, arg_count);
}

int spell_number(decomposition *d, attr number, int like) {
  number.key = "value";
  return build_value(d->m, op_with(d->m, op_like(OP_CONSTANT, &d->whole), number), NULL, 0, step_name(d),
                     &(type){.dtype = value_type(d->m, like)->dtype});
}

int spell_comparison(decomposition *d, int a, const char *relation, int b) {
  return spell(d, op_with(d->m, part_of(d, OP_COMPARE), attr_string("relation", relation)), VALUES(a, b));
}
