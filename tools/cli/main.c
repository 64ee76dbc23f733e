#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/cli.h"

/* One file each. */
extern const command plan_command;
extern const command hardware_command;
extern const command split_command;
extern const command schedule_command;
extern const command verify_command;
extern const command show_command;
extern const command export_command;
extern const command profile_command;
extern const command run_command;
extern const command opt_command;
extern const command reshard_command;

static const command *const commands[] = {
    &plan_command,   &split_command,   &schedule_command, &verify_command, &run_command,     &show_command,
    &export_command, &profile_command, &hardware_command, &opt_command,    &reshard_command, NULL,
};

static void print_usage(FILE *out) {
  fputs("usage: pipesplit COMMAND [ARGUMENTS]\n\nA pipeline-parallel compiler and runtime.\n\n", out);
  for (const command *const *verb = commands; *verb; verb++)
    fprintf(out, "  %-10s%.*s\n", (*verb)->name, (int)strcspn((*verb)->summary, "\n"), (*verb)->summary);
  fputs("\nEach command answers --help; pipesplit answers --version.\n", out);
}

static int perform(const command *verb, int argument_count, char **arguments) {
  ps_context_options options = {.size = sizeof options, .report = print_diagnostic};
  cli c = {ps_context_create(&options), verb, argument_count, arguments, NULL, 0, false};
  if (!c.context) {
    fputs("error: out of memory\n", stderr);
    return EXIT_REFUSED;
  }
  ps_status status = verb->run(&c);
  ps_context_destroy(c.context);
  return status == PS_OK ? EXIT_SUCCESS : status == PS_ERROR_USAGE ? EXIT_USAGE : EXIT_REFUSED;
}

static int dispatch(int count, char **arguments) {
  const char *word = count > 1 ? arguments[1] : "";
  for (const command *const *verb = commands; *verb; verb++)
    if (strcmp((*verb)->name, word) == 0) return perform(*verb, count - 2, arguments + 2);
  if (strcmp(word, "--version") == 0) {
    printf("pipesplit %s\n", ps_version());
    return EXIT_SUCCESS;
  }
  bool wants_help = strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
  if (count > 1 && !wants_help) fprintf(stderr, "error: there is no command '%s'\n", word);
  print_usage(wants_help ? stdout : stderr);
  return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}

int main(int count, char **arguments) {
  static char error_buffer[4096];
  setvbuf(stderr, error_buffer, _IOLBF, sizeof error_buffer); /* whole lines, when ranks share a terminal */
  signal(SIGXFSZ, SIG_IGN); /* a file size limit is then a failed write, which cleans up after itself */
  int status = dispatch(count, arguments);
  if (status != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout))) return status;
  perror("error: cannot write to standard output");
  return EXIT_REFUSED;
}
