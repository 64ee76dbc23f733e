#include <limits.h>
#include <stdio.h>

#include "tools/cli/cli.h"

static ps_status verify(cli *c) {
  parse_flags(c, NULL, NULL);
  ps_plan *plan = NULL;
  const char *verdict = NULL;
  ps_status status = ps_plan_read(c->context, c->files, (size_t)c->file_count, &plan);
  if (status == PS_OK) status = ps_plan_verify(plan, &verdict);
  if (status == PS_OK) puts(verdict);
  ps_plan_destroy(plan);
  return status;
}

const command verify_command = {
    "verify", "PLAN...", "Proves a plan, or one plan per rank, or explains the fault.", 1, INT_MAX, verify};
