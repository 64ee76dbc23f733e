/* The passes, schedules, kernels and reshard methods that the host has registered with a context. */
#ifndef IR_BASE_REGISTRY_H
#define IR_BASE_REGISTRY_H

#include "ir/base/context.h"
#include "ir/base/writer.h"

typedef enum entry_kind { ENTRY_PASS, ENTRY_SCHEDULE, ENTRY_KERNEL, ENTRY_RESHARD_METHOD } entry_kind;

typedef struct registry_entry {
  struct registry_entry *next;
  entry_kind kind;
  const char *name;
  const void *definition;
} registry_entry;

/* A new entry in the context, with a copy of the name and of the definition. Fails for a name that is
 * malformed, that is registered already, or that is `built_in`. */
registry_entry *registry_add(ps_context *context, entry_kind kind, const char *name, bool built_in,
                             const void *definition, size_t size);
/* The definition with this name, in any letter case but for a kernel's; or NULL. */
const void *registry_find(const ps_context *context, entry_kind kind, const char *name);
/* Writes ", name" for each. */
void write_registered_names(writer *out, entry_kind kind);

/* Call the first before a host's function, and give the second what that returned. Where the host passes on
 * a failure of ours, its message stands. */
void before_callback(ps_context *context);
void after_callback(ps_context *context, ps_status status, entry_kind kind, const char *name);

#endif
