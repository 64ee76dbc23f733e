#include "ir/base/registry.h"

#include <string.h>
#include <strings.h>

#include "ir/base/limits.h"

static const char *const kind_names[] = {[ENTRY_PASS] = "pass",
                                         [ENTRY_SCHEDULE] = "schedule",
                                         [ENTRY_KERNEL] = "kernel",
                                         [ENTRY_RESHARD_METHOD] = "reshard method"};

static bool is_well_formed(const char *name) {
  size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
  return length && length <= MAX_NAME && !name[length];
}

registry_entry *registry_add(ps_context *context, entry_kind kind, const char *name, bool built_in,
                             const void *definition, size_t size) {
  if (kind != ENTRY_KERNEL && !is_well_formed(name))
    fail(context, PS_ERROR_USAGE, "the %s name '%.200s' must be 1 to %d letters, digits, '_' and '-'",
         kind_names[kind], name, MAX_NAME);
  if (built_in || registry_find(context, kind, name))
    fail(context, PS_ERROR_USAGE, "there is a %s '%s' already; choose another name", kind_names[kind], name);
  arena *a = &context->lasting;
  registry_entry entry = {NULL, kind, arena_format(a, "%s", name), arena_copy(a, definition, 1, size)};
  registry_entry **end = &context->registry;
  while (*end) end = &(*end)->next;
  return *end = arena_copy(a, &entry, 1, sizeof entry);
}

const void *registry_find(const ps_context *context, entry_kind kind, const char *name) {
  for (const registry_entry *entry = context->registry; entry; entry = entry->next)
    if (entry->kind == kind && (kind == ENTRY_KERNEL ? strcmp : strcasecmp)(entry->name, name) == 0)
      return entry->definition;
  return NULL;
}

void write_registered_names(writer *out, entry_kind kind) {
  for (const registry_entry *entry = out->arena->context->registry; entry; entry = entry->next)
    if (entry->kind == kind) write_format(out, ", %s", entry->name);
}

void before_callback(ps_context *context) { context->error[0] = '\0'; }

void after_callback(ps_context *context, ps_status status, entry_kind kind, const char *name) {
  if (status != PS_OK && !context->error[0])
    fail(context, status, "the %s '%s' failed", kind_names[kind], name);
  fail_unless_ok(context, status);
}
