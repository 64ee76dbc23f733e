#include <limits.h>

#include "pipesplit/schedule.h"
#include "tools/cli/cli.h"

static ps_status export_plan(cli *c) {
  const char *path = NULL, *to = NULL;
  const flag flags[] = {
      {"--to", "TRAINER", FLAG_TEXT, &to, "torch-csv, megatron or torchtitan"},
      {"-o", "FILE", FLAG_TEXT, &path, "write there, not to standard output"},
      {0},
  };
  parse_flags(c, flags, NULL);
  ps_plan *plan = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_plan_read(c->context, c->files, (size_t)c->file_count, &plan);
  if (status == PS_OK) status = ps_plan_export(plan, to, &output);
  ps_plan_destroy(plan);
  return status;
}

const command export_command = {"export",
                                "PLAN... --to TRAINER",
                                "Prints a plan's order or cuts in another trainer's own form.",
                                1,
                                INT_MAX,
                                export_plan};
