/* The context: where memory comes from and where diagnostics go.
 *
 * The libraries keep no global state. A context, and everything made from it, is for one thread at a
 * time; give each thread its own. Destroy a context after the objects made from it. */
#ifndef PIPESPLIT_CONTEXT_H
#define PIPESPLIT_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PS_API __attribute__((visibility("default")))

typedef enum ps_status {
  PS_OK = 0,
  PS_ERROR_INPUT,   /* a program, plan or data file was refused */
  PS_ERROR_USAGE,   /* an argument or option makes no sense */
  PS_ERROR_PROOF,   /* a plan could hang or compute the wrong thing */
  PS_ERROR_MEMORY,  /* an allocation failed */
  PS_ERROR_IO,      /* a file could not be read or written */
  PS_ERROR_RUN,     /* a kernel, a rank or a transport failed */
  PS_ERROR_TIMEOUT, /* a peer did not answer in time */
} ps_status;

typedef enum ps_severity { PS_NOTE, PS_WARNING, PS_ERROR } ps_severity;

/* Valid only during the callback. */
typedef struct ps_diagnostic {
  ps_severity severity;
  const char *message;
  const char *file;    /* NULL where there is no file to name */
  int line, column;    /* from 1; 0 where unknown */
  const char *excerpt; /* the text of that line, not NUL-terminated; or NULL */
  size_t excerpt_length;
} ps_diagnostic;

/* Every options struct starts with its size, so that it can grow: zero it, then set `size` to its sizeof.
 * A field left at zero takes its default. */
typedef struct ps_context_options {
  size_t size;
  /* As realloc, and frees when `bytes` is 0. cJSON's short-lived trees do not pass through it. */
  void *(*reallocate)(void *user, void *block, size_t bytes);
  void (*report)(void *user, const ps_diagnostic *diagnostic);
  void *user;
} ps_context_options;

typedef struct ps_context ps_context;

/* Where text goes: to `write` if it is set (return false to fail), else to the file `path`, which
 * appears whole or not at all. */
typedef struct ps_output {
  const char *path;
  bool (*write)(void *user, const char *bytes, size_t length);
  void *user;
} ps_output;

PS_API const char *ps_version(void);

/* `options` may be NULL. Returns NULL when there is no memory. */
PS_API ps_context *ps_context_create(const ps_context_options *options);
PS_API void ps_context_destroy(ps_context *context);

/* The latest error, as `file:line:column: cause`; empty before the first. */
PS_API const char *ps_context_error(const ps_context *context);

#ifdef __cplusplus
}
#endif
#endif
