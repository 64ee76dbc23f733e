#include "pipesplit/schedule.h"

#include <strings.h>

#include "tools/cli/cli.h"

static ps_status schedule(cli *c) {
  const char *path = NULL, *format = "json";
  int stage = -1;
  ps_layout layout;
  const flag flags[] = {
      {"-o", "FILE", FLAG_TEXT, &path, "write there, not to standard output"},
      {"--format", "NAME", FLAG_TEXT, &format, "json (the default), torch-csv or paddle"},
      {"--stage", "S", FLAG_INDEX, &stage, "the pipeline rank whose list --format paddle prints"},
      {0},
  };
  parse_flags(c, flags, &layout);
  if (layout.hardware) usage_error(c, "--hardware times a program's ops, and schedule has none; use --costs");
  bool as_paddle = strcasecmp(format, "paddle") == 0, as_torch = strcasecmp(format, "torch-csv") == 0;
  if (!as_paddle && !as_torch && strcasecmp(format, "json") != 0)
    usage_error(c, "--format takes json, torch-csv or paddle, not '%s'", format);
  if (!as_paddle && (stage >= 0 || layout.split_backward))
    usage_error(c, "--stage and --split-backward go with --format paddle");
  if (as_paddle && stage < 0 && layout.pp > 1)
    usage_error(c, "--format paddle prints one rank's list: add --stage S");
  ps_output output = output_to(path);
  if (as_paddle) return ps_schedule_write_paddle(c->context, &layout, stage < 0 ? 0 : stage, &output);
  ps_plan *plan = NULL;
  ps_status status = ps_plan_schedule(c->context, &layout, &plan);
  if (status == PS_OK)
    status = as_torch ? ps_plan_write_torch_csv(plan, &output) : ps_plan_write(plan, &output);
  ps_plan_destroy(plan);
  return status;
}

const command schedule_command = {
    "schedule",
    "LAYOUT [--costs FILE] [--format json|torch-csv|paddle]",
    "Prints job lists alone, with no program.\n"
    "Schedules: 1f1b, fthenb (gpipe), eager1f1b, interleaved (vpp), looped-bfs, zbh1, zbh2, zbvpp, zbv,\n"
    "dualpipev, auto, or a FILE.csv in the form of torch.distributed.pipelining.",
    0,
    0,
    schedule};
