#include "pipesplit/cluster.h"
#include "tools/cli/cli.h"

static ps_status hardware(cli *c) {
  const char *path = NULL;
  ps_layout layout = {.size = sizeof layout, .precision = "bf16"};
  const flag flags[] = {
      {"--gpus", "N", FLAG_COUNT, &layout.dp, "for this: the ranks that share it (default 1)"},
      {"-o", "FILE", FLAG_TEXT, &path, "write there, not to standard output"},
      {0}};
  parse_flags(c, flags, NULL);
  ps_output output = output_to(path);
  layout.hardware = c->files[0];
  ps_status status = ps_hardware_measure(c->context, NULL, &layout);
  return status == PS_OK ? ps_hardware_write(c->context, layout.hardware, &output) : status;
}

const command hardware_command = {
    "hardware", "NAME [-o FILE]", "Prints a GPU's constants as a file for --hardware.", 1, 1, hardware};
