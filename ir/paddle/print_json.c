/* A module in Paddle's JSON model format. Values, blocks and regions are numbered as Paddle numbers them. */
#include <string.h>

#include "ir/paddle/dialect.h"

typedef struct json_printer {
  writer *out;
  arena *scratch;
  int results, arguments, regions, blocks; /* so far */
} json_printer;

static void print_attr_value(writer *out, const attr *a) {
  if (a->spelling) {
    write_text(out, a->spelling);
    return;
  }
  bool wide = a->key && strcmp(a->key, "scheduling_priority") == 0;
  const char *const kinds[] = {[ATTR_INT] = wide ? "i64" : "i32",
                               [ATTR_FLOAT] = "f64",
                               [ATTR_BOOL] = "bool",
                               [ATTR_STRING] = "str",
                               [ATTR_LIST] = "array"};
  write_format(out, "{\"#\":\"0.a_%s\",\"D\":", kinds[a->kind]);
  if (a->kind == ATTR_STRING) {
    write_json_string(out, a->string);
  } else if (a->kind == ATTR_LIST) {
    write_text(out, "[");
    for (int i = 0; i < a->count; i++) {
      if (i) write_text(out, ",");
      print_attr_value(out, &a->items[i]);
    }
    write_text(out, "]");
  } else {
    write_attr_value(out, a);
  }
  write_text(out, "}");
}

static void print_attr(writer *out, const attr *a, int *printed) {
  write_text(out, (*printed)++ ? ",{\"AT\":" : "{\"AT\":");
  print_attr_value(out, a);
  write_text(out, ",\"N\":");
  write_json_string(out, a->key);
  write_text(out, "}");
}

static void print_attr_range(writer *out, const op *o, int from, int to, int *printed) {
  bool new_role = paddle_role_is_new(o);
  for (int i = from; i < to; i++)
    if (!new_role || strcmp(o->attrs[i].key, "op_role") != 0) print_attr(out, &o->attrs[i], printed);
}

/* The short form has bare values: flags as 0 or 1, and the name. */
static void print_parameter_fields(writer *out, const op *o, int from, int to) {
  for (int i = from; i < to; i++) {
    if (i > from) write_text(out, ",");
    if (o->attrs[i].kind == ATTR_STRING)
      write_json_string(out, o->attrs[i].string);
    else
      write_int(out, o->attrs[i].items[0].integer);
  }
}

static void print_list(writer *out, const op *o, int list) {
  const paddle_op *details = paddle_details(o);
  bool parameter = details->form == PADDLE_PARAMETER, new_role = paddle_role_is_new(o);
  int from = list ? details->list_ends[list - 1] : 0, to = details->list_ends[list], printed = 0;
  int first_added = details->list_ends[PADDLE_LIST_COUNT - 1];
  bool takes_added = list == (parameter ? PADDLE_LIST_DA : PADDLE_LIST_A);
  bool present = list == PADDLE_LIST_A || (details->lists & 1U << list);
  if (!present && !(takes_added && (new_role || o->attr_count > first_added))) return;
  write_format(out, ",\"%s\":[", paddle_list_keys[list]);
  if (parameter && list <= PADDLE_LIST_OA)
    print_parameter_fields(out, o, from, to);
  else
    print_attr_range(out, o, from, to, &printed);
  if (takes_added) {
    attr role = attr_int("op_role", o->role);
    print_attr_range(out, o, first_added, o->attr_count, &printed);
    if (new_role) print_attr(out, &role, &printed);
  }
  write_text(out, "]");
}

static void print_name(writer *out, const op *o) {
  const char *rest = paddle_short_name(o);
  for (int i = 0; i < PADDLE_DIALECT_COUNT; i++) {
    size_t length = strlen(paddle_dialect_names[i]);
    if (rest != o->name + length + 1 || memcmp(o->name, paddle_dialect_names[i], length) != 0) continue;
    write_format(out, "\"%d.%s\"", i, rest); /* the reader allows no character that needs an escape */
    return;
  }
  write_json_string(out, o->name);
}

static void print_operands(writer *out, const module *m, const op *o, const int *ids) {
  write_text(out, ",\"I\":[");
  for (int i = 0; i < paddle_operand_count(o); i++) {
    int v = op_args(m, o)[i];
    write_text(out, i ? ",{\"%\":" : "{\"%\":");
    write_int(out, v == NO_VALUE ? 0 : ids[v]);
    write_text(out, "}");
  }
  write_text(out, "]");
}

static void print_results(json_printer *p, const module *m, const op *o, int *ids) {
  for (int i = 0; i < o->result_count; i++) {
    write_text(p->out, i ? ",{\"%\":" : "{\"%\":");
    write_int(p->out, ids[o->first_result + i] = ++p->results);
    write_text(p->out, ",\"TT\":");
    write_text(p->out, result_type(m, o, i)->spelling);
    write_text(p->out, "}");
  }
}

static void print_regions(json_printer *p, const paddle_region *regions, int count, const int *owners_args,
                          const int *outer_ids);

static void print_op(json_printer *p, const module *m, const op *o, int *ids) {
  const paddle_op *details = paddle_details(o);
  bool parameter = details->form == PADDLE_PARAMETER;
  write_text(p->out, parameter ? "{\"#\":\"p\"" : "{\"#\":");
  if (!parameter) print_name(p->out, o);
  print_list(p->out, o, PADDLE_LIST_A);
  print_list(p->out, o, PADDLE_LIST_DA);
  if (!parameter) print_operands(p->out, m, o, ids);
  write_text(p->out, parameter ? ",\"O\":" : ",\"O\":[");
  print_results(p, m, o, ids);
  if (!parameter) write_text(p->out, "]");
  print_list(p->out, o, PADDLE_LIST_OA);
  print_list(p->out, o, PADDLE_LIST_QA);
  if (details->region_count) {
    write_text(p->out, ",");
    print_regions(p, details->regions, details->region_count, op_args(m, o), ids);
  }
  if (details->other_members) write_text(p->out, details->other_members);
  write_text(p->out, "}");
}

/* Paddle passes over an input's "A", which is where we keep its place and whether it persists. */
static void print_inputs(json_printer *p, const module *m, paddle_form form, int *ids) {
  int printed = 0;
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    if (paddle_details(o)->form != form) continue;
    if (!printed && form == PADDLE_KEYWORD) write_text(p->out, "],\"kwargs\":[");
    write_format(p->out, "%s{\"#\":%d", printed++ ? "," : "", ids[o->first_result] = -++p->arguments);
    if (o->attr_count) print_list(p->out, o, PADDLE_LIST_A);
    write_text(p->out, ",\"TT\":");
    write_text(p->out, result_type(m, o, 0)->spelling);
    if (form == PADDLE_KEYWORD) {
      write_text(p->out, ",\"key\":");
      write_json_string(p->out, paddle_details(o)->key);
    }
    write_text(p->out, "}");
  }
}

static void print_block(json_printer *p, const module *m, const int *owners_args, const int *outer_ids) {
  int *ids = arena_ints(p->scratch, (size_t)m->value_count, 0), printed = 0;
  write_format(p->out, "{\"#\":\"block_%d\",\"args\":[", p->blocks++);
  print_inputs(p, m, PADDLE_ARGUMENT, ids);
  print_inputs(p, m, PADDLE_KEYWORD, ids);
  write_text(p->out, "],\"ops\":[");
  for (int i = 0; i < m->op_count; i++) {
    const op *o = &m->ops[i];
    const paddle_op *details = paddle_details(o);
    if (details->form == PADDLE_CAPTURE && owners_args)
      ids[o->first_result] = outer_ids[owners_args[details->position]];
    if (paddle_is_input(o)) continue;
    if (printed++) write_text(p->out, ",");
    print_op(p, m, o, ids);
  }
  write_text(p->out, "]}");
}

static void print_regions(json_printer *p, const paddle_region *regions, int count, const int *owners_args,
                          const int *outer_ids) {
  write_text(p->out, "\"regions\":[");
  for (int i = 0; i < count; i++) {
    write_format(p->out, "%s{\"#\":\"region_%d\",\"blocks\":[", i ? "," : "", p->regions++);
    for (int b = 0; b < regions[i].block_count; b++) {
      if (b) write_text(p->out, ",");
      print_block(p, regions[i].blocks[b], owners_args, outer_ids);
    }
    write_text(p->out, "]}");
  }
  write_text(p->out, "]");
}

void paddle_print_json(writer *out, const module *m) {
  json_printer p = {.out = out, .scratch = arena_new(out->arena)};
  write_text(out, "{\"base_code\":");
  write_text(out, ((const paddle_format *)m->extra)->base_code);
  write_text(out, ",\"program\":{");
  print_regions(&p, &(paddle_region){.blocks = &m, .block_count = 1}, 1, NULL, NULL);
  write_text(out, "}}\n");
  arena_free(p.scratch);
}
