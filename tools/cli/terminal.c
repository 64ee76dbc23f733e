/* Standard output for results, standard error for diagnostics. */
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/cli.h"
#include "tools/cli/progress.h"

static atomic_bool has_failed;

static bool write_stream(void *stream, const char *bytes, size_t length) {
  return fwrite(bytes, 1, length, stream) == length && fflush(stream) == 0;
}

ps_output output_to(const char *path) {
  if (path && strcmp(path, "-") != 0) return (ps_output){.path = path};
  return (ps_output){.write = write_stream, .user = stdout};
}

ps_output output_to_messages(void) { return (ps_output){.write = write_stream, .user = stderr}; }

bool await_room_for_line(void) {
  while (poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, 20) <= 0)
    if (atomic_load(&has_failed)) return false;
  return true;
}

/* Users' text must not steer the terminal. */
static void print_plainly(const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) {
    unsigned char c = (unsigned char)text[i];
    fputc(c == '\t' ? ' ' : (c < 0x20 && c != '\n') || c == 0x7f ? '?' : c, stderr);
  }
}

/* Of a long line, only the part round the column. */
static void print_excerpt(const ps_diagnostic *d) {
  enum { WIDTH = 120 };
  size_t column = d->column > 0 ? (size_t)d->column - 1 : 0;
  if (column > d->excerpt_length) column = d->excerpt_length;
  size_t start = column > WIDTH - 20 ? column - WIDTH / 2 : 0, length = d->excerpt_length - start;
  fprintf(stderr, "%5d | ", d->line);
  print_plainly(d->excerpt + start, length < WIDTH ? length : WIDTH);
  fprintf(stderr, "\n      | %*s^\n", (int)(column - start), "");
}

void print_diagnostic(void *user, const ps_diagnostic *d) {
  static const char *const severities[] = {
      [PS_NOTE] = "note", [PS_WARNING] = "warning", [PS_ERROR] = "error"};
  (void)user;
  flockfile(stderr);
  progress_end();
  if (d->file) print_plainly(d->file, strlen(d->file));
  if (d->file && d->line) fprintf(stderr, ":%d:%d", d->line, d->column ? d->column : 1);
  fprintf(stderr, "%s%s: ", d->file ? ": " : "", severities[d->severity]);
  print_plainly(d->message, strlen(d->message));
  fputc('\n', stderr);
  if (d->excerpt) print_excerpt(d);
  funlockfile(stderr);
  if (d->severity == PS_ERROR) atomic_store(&has_failed, true);
}
