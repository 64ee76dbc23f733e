#include "pipesplit/cluster.h"
#include "pipesplit/show.h"
#include "tools/cli/cli.h"

static ps_status split(cli *c) {
  const char *path = NULL;
  int stage = -1;
  ps_layout layout;
  bool overlaps_sends = false;
  const flag flags[] = {
      {"-o", "PLAN", FLAG_TEXT, &path, "write the plan there, not to standard output"},
      {"--stage", "S", FLAG_INDEX, &stage,
       "the program is pipeline rank S's, with its own sends and receives"},
      {"--cut-forward", "OPS", FLAG_TEXT, &layout.cut_forward,
       "with --stage: cut before these ops (3,10), or auto"},
      {"--cut-backward", "OPS", FLAG_TEXT, &layout.cut_backward, "the same for backward"},
      {"--enable-send-recv-overlap", NULL, FLAG_SWITCH, &overlaps_sends,
       "Paddle's option; sends always overlap"},
      {0},
  };
  parse_flags(c, flags, &layout);
  if (stage < 0 && (layout.cut_forward || layout.cut_backward)) usage_error(c, "cuts need --stage");
  ps_module *module = NULL;
  ps_plan *plan = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_module_read(c->context, c->files[0], &module);
  if (status == PS_OK) status = ps_hardware_measure(c->context, stage < 0 ? module : NULL, &layout);
  if (status == PS_OK)
    status = stage < 0 ? ps_plan_compile(module, &layout, &plan)
                       : ps_plan_compile_rank(module, &layout, stage, &plan);
  if (status == PS_OK) status = ps_plan_write(plan, &output);
  ps_show_options table = {.size = sizeof table, .format = PS_SHOW_TABLE};
  ps_output messages = output_to_messages();
  if (status == PS_OK) status = ps_plan_show(plan, &table, &messages);
  ps_plan_destroy(plan);
  ps_module_destroy(module);
  return status;
}

const command split_command = {
    "split", "PROGRAM [LAYOUT] [--stage S] [-o PLAN]", "Compiles a program into a verified plan.", 1, 1,
    split};
