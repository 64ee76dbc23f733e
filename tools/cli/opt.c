#include "tools/cli/cli.h"

static ps_status opt(cli *c) {
  const char *path = NULL;
  const flag flags[] = {
      {"-o", "FILE", FLAG_TEXT, &path, "write there, not to standard output"},
      {0},
  };
  parse_flags(c, flags, NULL);
  ps_module *module = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_module_read(c->context, c->files[0], &module);
  if (status == PS_OK) status = ps_module_print(module, &output);
  ps_module_destroy(module);
  return status;
}

const command opt_command = {
    "opt", "PROGRAM [--passes a,b]", "Runs named passes, and prints the program.", 1, 1, opt};
