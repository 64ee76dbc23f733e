#include "pipesplit/cluster.h"
#include "tools/cli/cli.h"

static ps_status write_plan(const ps_layouts *layouts, const char *path) {
  ps_plan *plan = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_layouts_compile(layouts, &plan);
  if (status == PS_OK) status = ps_plan_write(plan, &output);
  ps_plan_destroy(plan);
  return status;
}

static ps_status plan(cli *c) {
  const char *path = NULL;
  bool as_json = false;
  ps_cluster_options options = {.size = sizeof options};
  const flag flags[] = {
      {"--hardware", "NAME", FLAG_TEXT, &options.hardware,
       "a100, a100-40gb, h100, h200, b200, this, or a JSON file"},
      {"--gpus", "N", FLAG_COUNT, &options.gpus, "how many there are (default 1)"},
      {"--network", "GBIT", FLAG_NUMBER, &options.network, "each GPU's Gbit/s between nodes"},
      {"--sequence", "T", FLAG_COUNT, &options.sequence, "tokens in a sequence (default: the model's most)"},
      {"--global-batch", "B", FLAG_COUNT, &options.global_batch, "sequences per step"},
      {"--for", "TRAINER", FLAG_TEXT, &options.trainer, "pipesplit (the default), megatron or torchtitan"},
      {"--fix", "KEY=VALUE,...", FLAG_TEXT, &options.fix, "keep to these, such as pp=8,recompute=full"},
      {"--top", "N", FLAG_COUNT, &options.top, "list so many that fit (default 8)"},
      {"--json", NULL, FLAG_SWITCH, &as_json, "print JSON, not a table"},
      {"-o", "PLAN", FLAG_TEXT, &path, "write the verified plan of the first layout there"},
      {0},
  };
  parse_flags(c, flags, NULL);
  if (!options.hardware) usage_error(c, "--hardware is missing");
  if (!options.global_batch) usage_error(c, "--global-batch is missing");
  ps_layouts *layouts = NULL;
  ps_output report = path && !output_to(path).path ? output_to_messages() : output_to(NULL);
  ps_status status = ps_layouts_search_here(c->context, c->files[0], &options, &layouts);
  if (status == PS_OK) status = (as_json ? ps_layouts_write_json : ps_layouts_write_table)(layouts, &report);
  if (status == PS_OK) status = path ? write_plan(layouts, path) : ps_layouts_require_fit(layouts);
  ps_layouts_destroy(layouts);
  return status;
}

const command plan_command = {"plan",
                              "CONFIG --hardware NAME --gpus N --sequence T --global-batch B [-o PLAN]",
                              "Finds the fastest layout of a Hugging Face model that fits a cluster.",
                              1,
                              1,
                              plan};
