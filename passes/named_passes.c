/* Passes by name, for `pipesplit opt`. */
#include <string.h>
#include <strings.h>

#include "passes/compile.h"
#include "passes/passes.h"
#include "passes/schedule.h"

module *copy_module(arena *store, const module *m) {
  module *copy = module_derive(store, m);
  arena *scratch = arena_new(store);
  int *map = arena_ints(scratch, (size_t)m->value_count, NO_VALUE);
  for (int i = 0; i < m->op_count; i++) module_copy_op(copy, m, &m->ops[i], map);
  arena_free(scratch);
  return copy;
}

static module *run_promote(arena *store, const module *m, const ps_layout *layout) {
  (void)layout;
  return promote(store, m);
}

static module *run_partition(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(m);
  return partition(store, m, schedule_stage_count(store, layout));
}

static module *run_differentiate(arena *store, const module *m, const ps_layout *layout) {
  (void)layout;
  require_forward_program(m);
  return differentiate(store, m);
}

static module *run_tag_roles(arena *store, const module *m, const ps_layout *layout) {
  (void)layout;
  return tag_roles(store, m);
}

static const struct named_pass {
  const char *name;
  module *(*run)(arena *store, const module *m, const ps_layout *layout);
} passes[] = {
    {"promote", run_promote},
    {"partition", run_partition},
    {"differentiate", run_differentiate},
    {"tag-roles", run_tag_roles},
};

static const struct named_pass *pass_named(arena *a, const char *name, size_t length) {
  writer known = {.arena = a};
  for (size_t i = 0; i < sizeof passes / sizeof *passes; i++) {
    if (strlen(passes[i].name) == length && strncasecmp(passes[i].name, name, length) == 0) return &passes[i];
    write_format(&known, "%s%s", i ? ", " : "", passes[i].name);
  }
  fail(a->context, PS_ERROR_USAGE, "there is no pass '%.*s'; the passes are %s", (int)length, name,
       writer_text(&known));
}

static module *run_passes(arena *store, const module *input, const char *names, const ps_layout *layout) {
  static const char separators[] = ", ";
  module *m = copy_module(store, input);
  for (names += strspn(names, separators); *names; names += strspn(names, separators)) {
    size_t length = strcspn(names, separators);
    module *next = pass_named(store, names, length)->run(store, m, layout);
    module_release(m);
    m = next;
    names += length;
  }
  return m;
}

ps_status ps_module_run_passes(const ps_module *m, const char *names, const ps_layout *layout,
                               ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(module_context(m), &t)) {
    arena *store = arena_new(&t.scratch);
    ps_layout chosen = layout_read(&t.scratch, layout);
    *result = run_passes(store, m, names ? names : "", &chosen);
    arena_detach(store);
  }
  return trap_close(&t);
}
