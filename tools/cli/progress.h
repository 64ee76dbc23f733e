/* A status line on standard error. On a terminal it is rewritten in place; elsewhere each is a line of its
 * own, and they come seldom. */
#ifndef TOOLS_CLI_PROGRESS_H
#define TOOLS_CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

double progress_clock(void);
/* Whether a line is worth showing now. The first always is. */
bool progress_is_due(void);
void progress_show(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Leaves the latest line standing, so that other text can follow it. */
void progress_end(void);

typedef struct short_text {
  char text[32];
} short_text;

/* Such as "2.6 GiB", and "12.3k". */
short_text bytes_text(int64_t bytes);
short_text count_text(double count);

#endif
