#include "tools/cli/progress.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static double shown_at = -1;
static _Atomic bool line_is_open; /* changed under the lock of stderr, which ThreadSanitizer cannot see */

double progress_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

bool progress_is_due(void) {
  static double interval;
  if (interval == 0) interval = isatty(STDERR_FILENO) ? 0.1 : 2;
  return shown_at < 0 || progress_clock() - shown_at >= interval;
}

void progress_show(const char *format, ...) {
  char line[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  struct winsize window;
  flockfile(stderr);
  line_is_open = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0;
  if (line_is_open) /* a line that wrapped could not be rewritten */
    fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, line);
  else
    fprintf(stderr, "%s\n", line);
  fflush(stderr);
  funlockfile(stderr);
  shown_at = progress_clock();
}

void progress_end(void) {
  flockfile(stderr);
  if (line_is_open) fputc('\n', stderr);
  line_is_open = false;
  funlockfile(stderr);
}

static short_text scaled_text(double number, double base, const char *const units[5]) {
  int unit = 0;
  for (; number >= base && unit < 4; unit++) number /= base;
  short_text result;
  snprintf(result.text, sizeof result.text, "%.*f%s", unit || number != (int)number, number, units[unit]);
  return result;
}

short_text bytes_text(int64_t bytes) {
  return scaled_text((double)bytes, 1024, (const char *[]){" B", " KiB", " MiB", " GiB", " TiB"});
}

short_text count_text(double count) {
  return scaled_text(count, 1000, (const char *[]){"", "k", "M", "G", "T"});
}
