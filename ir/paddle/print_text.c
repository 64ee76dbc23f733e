/* A module as Paddle prints it, in the spelling that it came in. */
#include <string.h>

#include "ir/paddle/dialect.h"

typedef struct block_printer {
  writer *out;
  const module *m;
  const struct block_printer *outer;
  const op *owner; /* in outer->m */
  int depth;
} block_printer;

static void indent(const block_printer *p, int depth) {
  for (int i = 0; i < depth; i++) write_text(p->out, "    ");
}

static void print_value(const block_printer *p, int v) {
  if (v == NO_VALUE) {
    write_text(p->out, "<<NULL VALUE>>");
    return;
  }
  const paddle_op *details = paddle_details(value_op(p->m, v));
  if (details->form == PADDLE_CAPTURE && p->outer) {
    print_value(p->outer, op_args(p->outer->m, p->owner)[details->position]);
    return;
  }
  write_text(p->out, "%");
  write_text(p->out, p->m->values[v].name);
}

/* Paddle escapes nothing but the quote. */
static void print_string(writer *out, const char *string) {
  write_text(out, "\"");
  for (const char *quote; (quote = strchr(string, '"')); string = quote + 1) {
    write_bytes(out, string, (size_t)(quote - string));
    write_text(out, "\\\"");
  }
  write_text(out, string);
  write_text(out, "\"");
}

static void print_attr_value(const block_printer *p, const attr *a) {
  if (a->spelling) {
    write_text(p->out, a->spelling);
  } else if (a->kind == ATTR_STRING) {
    print_string(p->out, a->string);
  } else if (a->kind == ATTR_LIST) {
    write_text(p->out, "[");
    for (int i = 0; i < a->count; i++) {
      if (i) write_text(p->out, ",");
      print_attr_value(p, &a->items[i]);
    }
    write_text(p->out, "]");
  } else {
    if (a->kind == ATTR_INT && ((const paddle_format *)p->m->extra)->typed_numbers)
      write_text(p->out, a->key && strcmp(a->key, "scheduling_priority") == 0 ? "(Int64)" : "(Int32)");
    write_attr_value(p->out, a);
  }
}

static void print_attr(const block_printer *p, const attr *a, int *printed) {
  if ((*printed)++) write_text(p->out, ",");
  write_text(p->out, a->key);
  write_text(p->out, ":");
  print_attr_value(p, a);
}

/* The first by name, after `previous`, of the attributes that passes gave the op. `role` may be NULL. */
static const attr *next_added(const op *o, const attr *role, const attr *previous) {
  const attr *next = NULL;
  for (int i = 0; i <= o->attr_count; i++) {
    const attr *a = i < o->attr_count ? &o->attrs[i] : role;
    if (!a || a->spelling || (previous && strcmp(a->key, previous->key) <= 0)) continue;
    if (!next || strcmp(a->key, next->key) < 0) next = a;
  }
  return next;
}

/* Those that were read keep their order; new ones go where Paddle, which sorts by name, would put them. */
static void print_attrs(const block_printer *p, const op *o) {
  attr filled_in = attr_int("op_role", o->role);
  const attr *role = paddle_role_is_new(o) ? &filled_in : NULL, *added = next_added(o, role, NULL);
  int printed = 0;
  write_text(p->out, " {");
  for (int i = 0; i < o->attr_count; i++) {
    const attr *a = &o->attrs[i];
    if (!a->spelling || (role && strcmp(a->key, role->key) == 0)) continue;
    for (; added && strcmp(added->key, a->key) < 0; added = next_added(o, role, added))
      print_attr(p, added, &printed);
    print_attr(p, a, &printed);
  }
  for (; added; added = next_added(o, role, added)) print_attr(p, added, &printed);
  write_text(p->out, "}");
}

static void print_operands(const block_printer *p, const op *o) {
  bool loop = paddle_details(o)->form == PADDLE_LOOP;
  int count = paddle_operand_count(o);
  write_text(p->out, loop ? " (cond=" : " (");
  for (int i = 0; i < count; i++) {
    if (i > loop) write_text(p->out, ", ");
    print_value(p, op_args(p->m, o)[i]);
    if (loop && i == 0) write_text(p->out, ", inputs=");
  }
  write_text(p->out, ")");
}

static void print_type(const block_printer *p, int v, bool first) {
  if (!first) write_text(p->out, ", ");
  write_text(p->out, (v == NO_VALUE ? &paddle_text_null_type : value_type(p->m, v))->spelling);
}

static void print_signature(const block_printer *p, const op *o) {
  paddle_form form = paddle_details(o)->form;
  if (form == PADDLE_LOOP) return;
  if (form == PADDLE_PLAIN) {
    write_text(p->out, " : (");
    for (int i = 0; i < paddle_operand_count(o); i++) print_type(p, op_args(p->m, o)[i], i == 0);
    write_text(p->out, ")");
  }
  write_text(p->out, " -> ");
  for (int i = 0; i < o->result_count; i++) print_type(p, o->first_result + i, i == 0);
}

static void print_block(const block_printer *p);

static void print_regions(const block_printer *p, const op *o) {
  const paddle_op *details = paddle_details(o);
  for (int i = 0; i < details->region_count; i++) {
    const paddle_region *region = &details->regions[i];
    write_text(p->out, region->after_else ? " else {\n" : details->form == PADDLE_LOOP ? " { \n" : " {\n");
    for (int b = 0; b < region->block_count; b++)
      print_block(&(block_printer){p->out, region->blocks[b], p, o, p->depth + 1});
    indent(p, p->depth);
    write_text(p->out, "}");
  }
}

static void print_op(const block_printer *p, const op *o) {
  const paddle_op *details = paddle_details(o);
  indent(p, p->depth);
  write_text(p->out, "(");
  for (int i = 0; i < o->result_count; i++) {
    if (i) write_text(p->out, ", ");
    print_value(p, o->first_result + i);
  }
  write_text(p->out, details->bare_name ? ") = " : ") = \"");
  write_text(p->out, o->name);
  if (!details->bare_name) write_text(p->out, "\"");
  if (details->id) write_format(p->out, " %s", details->id);
  print_operands(p, o);
  if (!details->no_attributes || o->attr_count) print_attrs(p, o);
  print_signature(p, o);
  print_regions(p, o);
  write_text(p->out, "\n");
}

static void print_arguments(const block_printer *p) {
  int printed = 0;
  for (const op *o = p->m->ops; o < p->m->ops + p->m->op_count; o++) {
    if (paddle_details(o)->form != PADDLE_ARGUMENT) continue;
    if (!printed) indent(p, p->depth - 1);
    write_text(p->out, printed++ ? ", " : "^");
    print_value(p, o->first_result);
    if (o->attr_count) print_attrs(p, o);
  }
  if (printed) write_text(p->out, "\n");
}

/* Marks the values whose type some op of the block prints. */
static bool *find_typed_uses(arena *a, const module *m) {
  bool *typed = arena_alloc(a, (size_t)m->value_count, sizeof *typed);
  for (const op *o = m->ops; o < m->ops + m->op_count; o++)
    for (int i = 0; paddle_details(o)->form == PADDLE_PLAIN && i < paddle_operand_count(o); i++)
      if (op_args(m, o)[i] != NO_VALUE) typed[op_args(m, o)[i]] = true;
  return typed;
}

static void print_keywords(const block_printer *p) {
  const module *m = p->m;
  bool any = false, in_line = ((const paddle_format *)m->extra)->keywords_in_line;
  for (int i = 0; i < m->op_count; i++) {
    if (!(m->ops[i].traits & TRAIT_TAKES)) continue;
    any = true;
    in_line &= !m->ops[i].attr_count && !paddle_details(&m->ops[i])->states_type;
  }
  if (!any) return;
  arena *scratch = arena_new(p->out->arena);
  const bool *typed = find_typed_uses(scratch, m);
  int printed = 0;
  indent(p, p->depth);
  write_text(p->out, "^kw:");
  for (const op *o = m->ops; o < m->ops + m->op_count; o++) {
    if (!(o->traits & TRAIT_TAKES)) continue;
    write_text(p->out, !in_line ? "\n" : printed++ ? ", " : "");
    if (!in_line) indent(p, p->depth + 1);
    print_value(p, o->first_result);
    if (!in_line) print_attrs(p, o);
    if (!paddle_details(o)->states_type || typed[o->first_result]) continue;
    write_text(p->out, " : ");
    print_type(p, o->first_result, true);
  }
  write_text(p->out, "\n");
  arena_free(scratch);
}

static void print_block(const block_printer *p) {
  if (!p->m->op_count) return;
  print_arguments(p);
  print_keywords(p);
  for (int i = 0; i < p->m->op_count; i++)
    if (!paddle_is_input(&p->m->ops[i])) print_op(p, &p->m->ops[i]);
}

void paddle_print_text(writer *out, const module *m) {
  write_text(out, "{\n");
  print_block(&(block_printer){.out = out, .m = m, .depth = 1});
  write_text(out, "}\n");
}
