/* Errors inside the libraries. `fail` reports a diagnostic and jumps to the innermost open trap, which
 * frees everything that the call allocated. So code between the two needs no error paths, provided that
 * it owns memory through arenas and other resources through arena_defer. Each public function is:
 *
 *   trap t;
 *   if (TRAP(context, &t)) *result = work(&t.scratch);
 *   return trap_close(&t);
 *
 * Never return from inside the `if`, and after it read no local that was changed there. */
#ifndef IR_BASE_CONTEXT_H
#define IR_BASE_CONTEXT_H

#include <locale.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdnoreturn.h>

#include "ir/base/arena.h"

/* Which diagnostics reach the callback. An error always becomes the context's. */
typedef enum quietness {
  REPORTS_ALL,
  REPORTS_ERRORS,  /* while trying out plans that may not be chosen */
  REPORTS_NOTHING, /* for attempts that are allowed to fail */
} quietness;

typedef struct trap {
  jmp_buf jump;
  struct trap *outer;
  arena scratch;
  ps_status status;
  quietness quiet;         /* set it inside the trap; those opened below start with the same */
  locale_t callers_locale; /* numbers are read and printed in the C locale while a trap is open */
} trap;

struct ps_context {
  ps_context_options options;
  trap *trap;
  locale_t c_locale;
  const atomic_bool *stopped; /* or NULL; once another thread sets it, a wait for a pipe's reader fails */
  arena lasting;              /* freed with the context */
  struct registry_entry *registry; /* ir/base/registry.h */
  char error[8192];
};

/* A text that diagnostics can point into. `text` may be NULL. */
typedef struct source {
  const char *name;
  const char *text;
  size_t length;
} source;

typedef struct location {
  const source *source; /* may be NULL */
  int line, column;     /* from 1; 0 where unknown */
} location;

#define TRAP(context, t) setjmp(*trap_open(context, t)) == 0
#define QUIET_TRAP(context, t) setjmp(*trap_open_quiet(context, t)) == 0 /* with REPORTS_NOTHING */
jmp_buf *trap_open(ps_context *context, trap *t);
jmp_buf *trap_open_quiet(ps_context *context, trap *t);
/* Has an open trap report no more than errors. Returns its `quiet` as it was, to be put back. */
quietness trap_report_only_errors(trap *t);
ps_status trap_close(trap *t);

noreturn void fail(ps_context *context, ps_status status, const char *format, ...) PRINTF_LIKE(3);
/* Fails with PS_ERROR_INPUT. */
noreturn void fail_at(ps_context *context, location where, const char *format, ...) PRINTF_LIKE(3);
/* Passes on a failure that has been reported already; does nothing for PS_OK. */
void fail_unless_ok(ps_context *context, ps_status status);
void notify(ps_context *context, ps_severity severity, location where, const char *format, ...)
    PRINTF_LIKE(4);
/* What the others end in. It does not jump. */
void report_diagnostic(ps_context *context, const ps_diagnostic *diagnostic);

location location_of_offset(const source *text, size_t offset);
void *context_reallocate(ps_context *context, void *block, size_t bytes);

/* Copies a caller's options struct, of any release, into ours: what it lacks is zero. NULL is all zero. */
void read_options(ps_context *context, void *ours, size_t our_size, const void *theirs);

#endif
