#include "ir/base/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *ps_version(void) { return PIPESPLIT_VERSION; }

static void *system_reallocate(void *user, void *block, size_t bytes) {
  (void)user;
  if (bytes) return realloc(block, bytes);
  free(block);
  return NULL;
}

static bool copy_options(void *ours, size_t our_size, const void *theirs) {
  memset(ours, 0, our_size);
  if (!theirs) return true;
  size_t their_size = *(const size_t *)theirs;
  memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
  return their_size >= sizeof their_size;
}

void read_options(ps_context *context, void *ours, size_t our_size, const void *theirs) {
  if (!copy_options(ours, our_size, theirs))
    fail(context, PS_ERROR_USAGE, "an options struct has no size; set its `size` field to its sizeof");
}

ps_context *ps_context_create(const ps_context_options *options) {
  ps_context_options chosen;
  copy_options(&chosen, sizeof chosen, options);
  if (!chosen.reallocate) chosen.reallocate = system_reallocate;
  ps_context *context = chosen.reallocate(chosen.user, NULL, sizeof *context);
  if (!context) return NULL;
  *context = (ps_context){.options = chosen, .c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
  context->lasting.context = context;
  if (context->c_locale) return context;
  context_reallocate(context, context, 0);
  return NULL;
}

void ps_context_destroy(ps_context *context) {
  if (!context) return;
  arena_clear(&context->lasting);
  freelocale(context->c_locale);
  context_reallocate(context, context, 0);
}

const char *ps_context_error(const ps_context *context) { return context->error; }

void *context_reallocate(ps_context *context, void *block, size_t bytes) {
  return context->options.reallocate(context->options.user, block, bytes);
}

jmp_buf *trap_open(ps_context *context, trap *t) {
  t->outer = context->trap;
  t->scratch = (arena){.context = context};
  t->status = PS_OK;
  t->quiet = t->outer ? t->outer->quiet : REPORTS_ALL;
  t->callers_locale = uselocale(context->c_locale);
  context->trap = t;
  return &t->jump;
}

jmp_buf *trap_open_quiet(ps_context *context, trap *t) {
  trap_open(context, t);
  t->quiet = REPORTS_NOTHING;
  return &t->jump;
}

ps_status trap_close(trap *t) {
  t->scratch.context->trap = t->outer;
  arena_clear(&t->scratch);
  uselocale(t->callers_locale);
  return t->status;
}

location location_of_offset(const source *text, size_t offset) {
  location where = {text, 1, 1};
  for (size_t i = 0; i < offset && i < text->length; i++) {
    where.line += text->text[i] == '\n';
    where.column = text->text[i] == '\n' ? 1 : where.column + 1;
  }
  return where;
}

static void find_excerpt(location where, ps_diagnostic *diagnostic) {
  if (!where.source || !where.source->text || where.line < 1) return;
  const char *start = where.source->text, *end = start + where.source->length;
  for (int line = 1; line < where.line; line++) {
    start = memchr(start, '\n', (size_t)(end - start));
    if (!start++) return;
  }
  const char *stop = start;
  while (stop < end && *stop != '\n' && *stop != '\r') stop++;
  diagnostic->excerpt = start;
  diagnostic->excerpt_length = (size_t)(stop - start);
}

static void remember_error(ps_context *context, const ps_diagnostic *d) {
  char *out = context->error;
  size_t room = sizeof context->error;
  if (d->file && d->line)
    snprintf(out, room, "%.1000s:%d:%d: %s", d->file, d->line, d->column, d->message);
  else if (d->file)
    snprintf(out, room, "%.1000s: %s", d->file, d->message);
  else
    snprintf(out, room, "%s", d->message);
}

void report_diagnostic(ps_context *context, const ps_diagnostic *d) {
  quietness quiet = context->trap ? context->trap->quiet : REPORTS_ALL;
  if (d->severity == PS_ERROR) remember_error(context, d);
  if (context->options.report &&
      (quiet == REPORTS_ALL || (quiet == REPORTS_ERRORS && d->severity == PS_ERROR)))
    context->options.report(context->options.user, d);
}

static void report(ps_context *context, ps_severity severity, location where, const char *format,
                   va_list arguments) {
  char message[sizeof context->error - 1100];
  vsnprintf(message, sizeof message, format, arguments);
  ps_diagnostic diagnostic = {.severity = severity,
                              .message = message,
                              .file = where.source ? where.source->name : NULL,
                              .line = where.line,
                              .column = where.column};
  find_excerpt(where, &diagnostic);
  report_diagnostic(context, &diagnostic);
}

static noreturn void unwind(ps_context *context, ps_status status) {
  context->trap->status = status;
  longjmp(context->trap->jump, 1);
}

void fail_unless_ok(ps_context *context, ps_status status) {
  if (status != PS_OK) unwind(context, status);
}

void fail(ps_context *context, ps_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(context, PS_ERROR, (location){0}, format, arguments);
  va_end(arguments);
  unwind(context, status);
}

void fail_at(ps_context *context, location where, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(context, PS_ERROR, where, format, arguments);
  va_end(arguments);
  unwind(context, PS_ERROR_INPUT);
}

void notify(ps_context *context, ps_severity severity, location where, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(context, severity, where, format, arguments);
  va_end(arguments);
}

quietness trap_report_only_errors(trap *t) {
  quietness was = t->quiet;
  if (was == REPORTS_ALL) t->quiet = REPORTS_ERRORS;
  return was;
}
