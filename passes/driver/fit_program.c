#include "passes/driver/fit_program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "grammar/models/model_program.h"
#include "ir/base/writer.h"
#include "ir/build.h"
#include "ir/dialect.h"
#include "ir/plan/plan.h"
#include "passes/autodiff/gradient_flow.h"
#include "passes/order/schedule.h"
#include "passes/planner/layers.h"

static char *trimmed(arena *a, const char *text, size_t length) {
  while (length && strchr(" \t\"", text[length - 1])) length--;
  size_t start = length ? strspn(text, " \t\"") : 0;
  return arena_string(a, text + start, length - start);
}

static const attr_spec *need_setting(arena *a, const char *key) {
  writer known = {.arena = a};
  for (const attr_spec *spec = op_info_of(OP_MINIMIZE)->attrs; spec->key; spec++) {
    if (spec->kind == ATTR_LIST) continue;
    if (!strcasecmp(spec->key, key)) return spec;
    write_format(&known, "%s%s", known.length ? ", " : "", spec->key);
  }
  fail(a->context, PS_ERROR_USAGE, "--optimizer has no setting '%.100s'; there are %s", key,
       writer_text(&known));
}

static attr read_setting(arena *a, const char *text, size_t length) {
  const char *equals = memchr(text, '=', length);
  if (!equals)
    fail(a->context, PS_ERROR_USAGE,
         "--optimizer takes KEY=VALUE,..., as in optimizer=sgd,lr=0.1, but has '%.100s'",
         trimmed(a, text, length));
  const attr_spec *spec = need_setting(a, trimmed(a, text, (size_t)(equals - text)));
  char *word = trimmed(a, equals + 1, (size_t)(text + length - equals - 1)), *end;
  if (spec->kind == ATTR_STRING) return attr_string(spec->key, word);
  double number = strtod(word, &end);
  bool is_whole = number > -0x1p53 && number < 0x1p53 && number == (double)(int64_t)number;
  if (end == word || *end || (spec->kind == ATTR_INT && !is_whole))
    fail(a->context, PS_ERROR_USAGE, "--optimizer: %s is '%.100s', but must be a %snumber", spec->key, word,
         spec->kind == ATTR_INT ? "whole " : "");
  return spec->kind == ATTR_INT ? attr_int(spec->key, (int64_t)number) : attr_float(spec->key, number);
}

static op read_settings(arena *store, const char *text) {
  op settings = op_blank(OP_MINIMIZE);
  for (text += strspn(text, ", "); *text; text += strspn(text, ", ")) {
    size_t length = strcspn(text, ",");
    attr setting = read_setting(store, text, length);
    if (op_attr(&settings, setting.key))
      fail(store->context, PS_ERROR_USAGE, "--optimizer gives %s twice; keep one", setting.key);
    op_set_attr(store, &settings, setting);
    text += length;
  }
  return settings;
}

/* Another optimizer leaves behind what belonged to the program's own. */
static op with_settings(arena *store, const op *minimize, const op *settings) {
  op header = *minimize;
  const char *chosen = op_string(op_attr(settings, "optimizer") ? settings : minimize, "optimizer");
  header.attr_count = 0;
  for (const attr *a = minimize->attrs; a < minimize->attrs + minimize->attr_count; a++) {
    const char *owner = optimizer_owning(a->key);
    if (!owner || !strcasecmp(owner, chosen)) op_set_attr(store, &header, *a);
  }
  for (int i = 0; i < settings->attr_count; i++) op_set_attr(store, &header, settings->attrs[i]);
  return header;
}

/* A fault in the settings is the flag's, and has no place in the program. */
static void check_settings(module *out, op header, const int *args) {
  ps_context *context = module_context(out);
  module *trial = copy_module(out->store, out);
  trial->source = NULL;
  header.line = 0;
  trap t;
  if (QUIET_TRAP(context, &t)) build_value(trial, header, args, header.arg_count, NULL, NULL);
  ps_status status = trap_close(&t);
  if (status != PS_OK)
    fail(context, status == PS_ERROR_INPUT ? PS_ERROR_USAGE : status, "--optimizer: %s",
         arena_format(out->store, "%s", context->error));
  module_release(trial);
}

static const module *set_optimizer(arena *store, const module *m, const char *text) {
  op settings = read_settings(store, text);
  const op *minimize = module_is_native(m) ? find_minimize(m) : NULL;
  if (!minimize)
    fail(store->context, PS_ERROR_USAGE,
         "--optimizer sets attributes of `minimize`, which this program lacks");
  module *out = copy_module(store, m);
  op header = with_settings(store, minimize, &settings);
  check_settings(out, header, op_args(m, minimize));
  out->ops[minimize - m->ops] = header;
  return out;
}

static const module *fit_model(arena *store, const module *open, const ps_layout *layout) {
  module *m = model_program(store, open->model, layout);
  if (!layout->layers) return m;
  int listed = 1;
  for (const char *c = layout->layers; *c; c++) listed += *c == ',';
  bool is_free = layout_is_auto(layout) && !layout->chunks && listed % layout->pp == 0;
  mark_layers(store, m, layout->layers, is_free ? listed : schedule_stage_count(store, layout));
  return m;
}

const module *fit_program(arena *store, const module *m, const ps_layout *given) {
  ps_layout layout = layout_read(store, given);
  if (m->model_ops && m->model_ops != m->op_count)
    fail(store->context, PS_ERROR_USAGE,
         "ops were added to a model whose sizes are open; fill those in first, with ps_module_run_passes");
  if (layout.layers && !m->model_ops)
    fail(store->context, PS_ERROR_USAGE, "--layers is for a model's config; in a program, mark the stages");
  if (m->model_ops) m = fit_model(store, m, &layout);
  return layout.optimizer ? set_optimizer(store, m, layout.optimizer) : m;
}
