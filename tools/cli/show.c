#include "pipesplit/show.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/cli/cli.h"

static ps_status show(cli *c) {
  const char *path = NULL;
  ps_show_options options = {.size = sizeof options};
  const flag flags[] = {
      {"-o", "PAGE.html", FLAG_TEXT, &path, "write a page, not text; a name that ends in .txt gets the text"},
      {"--trace", "F.json", FLAG_TEXT, &options.trace,
       "lay the last step of run --trace beside the prediction"},
      {"--width", "N", FLAG_COUNT, &options.width, "columns of text (default: the terminal's, or 100)"},
      {0},
  };
  parse_flags(c, flags, NULL);
  const char *extension = path ? strrchr(path, '.') : NULL, *slash = strrchr(c->files[0], '/');
  options.format = path && !(extension && strcasecmp(extension, ".txt") == 0) ? PS_SHOW_HTML : PS_SHOW_TEXT;
  options.title = slash ? slash + 1 : c->files[0];
  struct winsize terminal;
  if (!path && ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) == 0) {
    options.width = options.width ? options.width : terminal.ws_col;
    options.color = !getenv("NO_COLOR");
  }
  ps_plan *plan = NULL;
  ps_output output = output_to(path);
  ps_status status = ps_plan_read(c->context, c->files, (size_t)c->file_count, &plan);
  if (status == PS_OK) status = ps_plan_show(plan, &options, &output);
  ps_plan_destroy(plan);
  return status;
}

const command show_command = {"show",
                              "PLAN... [-o PAGE.html] [--trace F.json]",
                              "Draws a plan's timeline, as text or as a page.",
                              1,
                              INT_MAX,
                              show};
