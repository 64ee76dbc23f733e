/* What the commands share: flags, diagnostics and exit statuses. */
#ifndef TOOLS_CLI_CLI_H
#define TOOLS_CLI_CLI_H

#include <stdnoreturn.h>

#include "pipesplit/plan.h"

enum { EXIT_REFUSED = 1, EXIT_USAGE = 2 };

typedef struct cli cli;

typedef struct command {
  const char *name, *synopsis, *summary;
  int least_files, most_files;
  ps_status (*run)(cli *c);
} command;

struct cli {
  ps_context *context;
  const command *command;
  int argument_count;
  char **arguments;
  const char **files; /* the arguments that are not flags, after parse_flags */
  int file_count;
  bool layout_given; /* whether any layout flag was there */
};

typedef enum flag_kind {
  FLAG_SWITCH, /* bool */
  FLAG_TEXT,   /* const char * */
  FLAG_COUNT,  /* int, from 1 */
  FLAG_INDEX,  /* int, from 0 */
  FLAG_LONG,   /* int64_t, from 0 */
  FLAG_NUMBER, /* double, above 0 */
  FLAG_SIZE,   /* int64_t: bytes, or a number with a unit such as MiB or GB */
} flag_kind;

typedef struct flag {
  const char *name, *value_name;
  flag_kind kind;
  void *target;
  const char *help;
} flag;

/* `flags` ends with a NULL name. With `layout`, the layout's flags are taken too. It exits after --help, and
 * on wrong usage. */
void parse_flags(cli *c, const flag *flags, ps_layout *layout);
noreturn void usage_error(const cli *c, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool is_same_file(const char *one, const char *other);
/* A usage error if `path`, which is to be written, is one of the command's files, or one that `layout` names.
 */
void protect_inputs(const cli *c, const char *flag_name, const char *path, const ps_layout *layout);

/* The file at `path`; standard output where that is NULL or "-". */
ps_output output_to(const char *path);
/* Standard error. */
ps_output output_to_messages(void);
/* Waits until a line to standard output would not block. False if an error is reported first. */
bool await_room_for_line(void);
void print_diagnostic(void *user, const ps_diagnostic *diagnostic);

#endif
