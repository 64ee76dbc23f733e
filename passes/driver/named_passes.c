/* Passes by name: ours, and those that the host has registered. */
#include <string.h>
#include <strings.h>

#include "ir/base/registry.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/promote.h"
#include "passes/driver/compile.h"
#include "passes/driver/fit_program.h"
#include "passes/driver/pass_settings.h"
#include "passes/mesh/lower_redistributes.h"
#include "passes/mesh/shard.h"
#include "passes/mesh/spread_experts.h"
#include "passes/order/schedule.h"
#include "passes/planner/partition.h"
#include "passes/precision/precision.h"
#include "passes/split/roles.h"
#include "pipesplit/passes.h"

static module *run_promote(arena *store, const module *m, const ps_layout *layout) {
  (void)layout;
  return promote(store, m);
}

static module *run_partition(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(store, m);
  return partition(store, m, layout, schedule_stage_count(store, layout));
}

static module *run_differentiate(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(store, m);
  return differentiate(store, m, layout);
}

static module *run_shard(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(store, m);
  return needs_sharding(m, layout) ? shard(store, m, layout) : copy_module(store, m);
}

static module *run_spread_experts(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(store, m);
  return layout->dp > 1 && layout->ep != 1 ? spread_experts(store, m, layout) : copy_module(store, m);
}

static module *run_precision(arena *store, const module *m, const ps_layout *layout) {
  require_forward_program(store, m);
  return mix_precision(store, m, layout);
}

static module *run_lower_redistributes(arena *store, const module *m, const ps_layout *layout) {
  (void)layout;
  return lower_redistributes(store, m);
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
    {"shard", run_shard},
    {"spread-experts", run_spread_experts},
    {"precision", run_precision},
    {"partition", run_partition},
    {"differentiate", run_differentiate},
    {"lower-reshards", run_lower_redistributes},
    {"tag-roles", run_tag_roles},
};

enum { PASS_COUNT = sizeof passes / sizeof *passes };

static const struct named_pass *find_built_in(const char *name) {
  for (int i = 0; i < PASS_COUNT; i++)
    if (strcasecmp(passes[i].name, name) == 0) return &passes[i];
  return NULL;
}

static void register_pass(ps_context *context, const ps_pass_definition *given) {
  ps_pass_definition pass;
  read_options(context, &pass, sizeof pass, given);
  if (!pass.name || !pass.run) fail(context, PS_ERROR_USAGE, "a pass needs a name and a `run` function");
  registry_add(context, ENTRY_PASS, pass.name, find_built_in(pass.name), &pass, sizeof pass);
}

ps_status ps_context_register_pass(ps_context *context, const ps_pass_definition *pass) {
  trap t;
  if (TRAP(context, &t)) register_pass(context, pass);
  return trap_close(&t);
}

static noreturn void refuse_pass(arena *a, const char *name) {
  writer known = {.arena = a};
  for (int i = 0; i < PASS_COUNT; i++) write_format(&known, "%s%s", i ? ", " : "", passes[i].name);
  write_registered_names(&known, ENTRY_PASS);
  fail(a->context, PS_ERROR_USAGE, "there is no pass '%.200s'; the passes are %s", name, writer_text(&known));
}

static module *run_pass(arena *store, const module *m, const char *name, pass_settings *settings) {
  const struct named_pass *built_in = find_built_in(name);
  if (built_in) return built_in->run(store, m, &settings->layout);
  const ps_pass_definition *pass = registry_find(store->context, ENTRY_PASS, name);
  if (!pass) refuse_pass(store, name);
  module *out = module_derive(store, m);
  before_callback(store->context);
  after_callback(store->context,
                 pass->run(pass->user, m, out, settings->attributes, settings->attribute_count), ENTRY_PASS,
                 name);
  settings->unknown_key = NULL;
  return out;
}

/* The result has a store of its own, below `parent`. */
static module *run_passes(arena *parent, const module *input, const char *names, pass_settings settings) {
  static const char separators[] = ", ";
  arena *store = arena_new(parent);
  module *m = copy_module(store, fit_program(store, input, &settings.layout));
  if (!names) names = "";
  for (names += strspn(names, separators); *names; names += strspn(names, separators)) {
    size_t length = strcspn(names, separators);
    module *next = run_pass(store, m, arena_string(parent, names, length), &settings);
    module_release(m);
    m = next;
    names += length;
  }
  refuse_unknown_key(parent, &settings);
  return m;
}

ps_status ps_module_run_passes(const ps_module *m, const char *names, const ps_layout *layout,
                               ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(module_context(m), &t)) {
    *result = run_passes(&t.scratch, m, names, settings_of_layout(&t.scratch, layout));
    arena_detach((*result)->store);
  }
  return trap_close(&t);
}

ps_status ps_module_transform(const ps_module *m, const char *names, const ps_attribute *attributes,
                              size_t attribute_count, ps_module **result) {
  trap t;
  *result = NULL;
  if (TRAP(module_context(m), &t)) {
    *result =
        run_passes(&t.scratch, m, names, settings_of_attributes(&t.scratch, attributes, attribute_count));
    arena_detach((*result)->store);
  }
  return trap_close(&t);
}

static ps_plan *build_plan(arena *scratch, const module *input, const char *names, pass_settings settings) {
  module *m = run_passes(scratch, input, names, settings);
  settings.layout.optimizer = NULL; /* it has been applied */
  ps_plan *plan;
  fail_unless_ok(scratch->context, settings.pp_stage == NO_STAGE
                                       ? ps_plan_compile(m, &settings.layout, &plan)
                                       : ps_plan_compile_rank(m, &settings.layout, settings.pp_stage, &plan));
  arena_adopt(plan->arena, m->store);
  return plan;
}

ps_status ps_plan_build(const ps_module *m, const char *names, const ps_attribute *attributes,
                        size_t attribute_count, ps_plan **plan) {
  trap t;
  *plan = NULL;
  if (TRAP(module_context(m), &t))
    *plan = build_plan(&t.scratch, m, names, settings_of_attributes(&t.scratch, attributes, attribute_count));
  return trap_close(&t);
}
