#include "tools/cli/plan_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Telling a plan from a program would use a pipe up, so its text goes to a nameless file first. */
static const char *readable_twice(const char *path) {
  static char name[32];
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISFIFO(status.st_mode)) return path;
  FILE *in = fopen(path, "r"), *copy = tmpfile();
  for (int byte; in && copy && (byte = getc(in)) != EOF && putc(byte, copy) > 0;) continue; /* up to a NUL */
  if (!in || !copy || ferror(in) || fflush(copy) != 0 || ferror(copy)) {
    perror("error: cannot copy the pipe to a temporary file");
    exit(EXIT_REFUSED);
  }
  fclose(in);
  snprintf(name, sizeof name, "/dev/fd/%d", fileno(copy));
  return name;
}

ps_status read_or_compile(cli *c, const ps_layout *layout, ps_module **module, ps_plan **plan) {
  bool is_plan = false;
  c->files[0] = readable_twice(c->files[0]);
  ps_status status = ps_plan_detect(c->context, c->files[0], &is_plan);
  if (status != PS_OK) return status;
  if (is_plan && c->layout_given)
    usage_error(c, "%s is a plan, which has its layout; leave out the layout's flags, or name the program",
                c->files[0]);
  if (is_plan) return ps_plan_read(c->context, c->files, (size_t)c->file_count, plan);
  if (c->file_count > 1) usage_error(c, "unexpected argument '%s' after a program", c->files[1]);
  status = ps_module_read(c->context, c->files[0], module);
  return status == PS_OK ? ps_plan_compile(*module, layout, plan) : status;
}
