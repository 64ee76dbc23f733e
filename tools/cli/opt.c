#include "pipesplit/build.h"
#include "tools/cli/cli.h"

static void warn_if_empty(const ps_module *module, const char *path) {
  const ps_op *const *ops;
  size_t count;
  if (ps_module_value_count(module) || ps_module_ops(module, &ops, &count) != PS_OK || count) return;
  print_diagnostic(NULL,
                   &(ps_diagnostic){.severity = PS_WARNING, .message = "the program is empty", .file = path});
}

static ps_status opt(cli *c) {
  const char *path = NULL, *passes = NULL;
  const flag flags[] = {
      {"--passes", "A,B", FLAG_TEXT, &passes, "promote, partition, differentiate, tag-roles"},
      {"-o", "FILE", FLAG_TEXT, &path, "write there, not to standard output"},
      {0},
  };
  ps_layout layout;
  parse_flags(c, flags, &layout);
  ps_module *module = NULL, *result = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_module_read(c->context, c->files[0], &module);
  if (status == PS_OK) warn_if_empty(module, c->files[0]);
  if (status == PS_OK && (passes || c->layout_given))
    status = ps_module_run_passes(module, passes, &layout, &result);
  if (status == PS_OK) status = ps_module_print(result ? result : module, &output);
  ps_module_destroy(result);
  ps_module_destroy(module);
  return status;
}

const command opt_command = {
    "opt", "PROGRAM [--passes A,B] [LAYOUT]", "Runs named passes, and prints the program.", 1, 1, opt};
