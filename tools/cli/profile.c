#include "pipesplit/profile.h"

#include "tools/cli/cli.h"

static ps_status profile(cli *c) {
  const char *path = NULL;
  ps_profile_options options = {.size = sizeof options};
  const flag flags[] = {
      {"-o", "COSTS", FLAG_TEXT, &path, "write there, not to standard output"},
      {"--device", "NAME", FLAG_TEXT, &options.device, "cpu (the default) or cuda"},
      {"--threads", "N", FLAG_COUNT, &options.threads, "compute threads (default 1)"},
      {"--seconds", "S", FLAG_NUMBER, &options.seconds, "how long to measure each rank (default 1)"},
      {0},
  };
  ps_layout layout;
  parse_flags(c, flags, &layout);
  ps_module *module = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_module_read(c->context, c->files[0], &module);
  if (status == PS_OK) status = ps_module_profile(module, &layout, &options, &output);
  ps_module_destroy(module);
  return status;
}

const command profile_command = {"profile",
                                 "PROGRAM [LAYOUT] [-o COSTS]",
                                 "Measures each op, for --costs.\nOf the layout it uses --pp and "
                                 "--micro-batches, to have the caches as a run would.",
                                 1,
                                 1,
                                 profile};
