#include "passes/driver/pass_settings.h"

#include <limits.h>
#include <string.h>

typedef enum field_kind { COUNT, BYTES, TEXT, SWITCH } field_kind;

static const struct layout_field {
  const char *key;
  field_kind kind;
  size_t offset;
} fields[] = {
    {"pp_degree", COUNT, offsetof(ps_layout, pp)},
    {"num_micro_batches", COUNT, offsetof(ps_layout, micro_batches)},
    {"vpp_degree", COUNT, offsetof(ps_layout, chunks)},
    {"dp_degree", COUNT, offsetof(ps_layout, dp)},
    {"mp_degree", COUNT, offsetof(ps_layout, tp)},
    {"shard_optimizer", SWITCH, offsetof(ps_layout, shard_optimizer)},
    {"schedule_mode", TEXT, offsetof(ps_layout, schedule)},
    {"memory_limit", BYTES, offsetof(ps_layout, memory_limit)},
    {"objective", TEXT, offsetof(ps_layout, objective)},
    {"costs", TEXT, offsetof(ps_layout, costs)},
    {"split_backward", SWITCH, offsetof(ps_layout, split_backward)},
    {"precision", TEXT, offsetof(ps_layout, precision)},
    {"recompute", SWITCH, offsetof(ps_layout, recompute)},
    {"enable_send_recv_overlap", SWITCH, offsetof(ps_layout, overlap_messages)},
    {"cut_forward", TEXT, offsetof(ps_layout, cut_forward)},
    {"cut_backward", TEXT, offsetof(ps_layout, cut_backward)},
    {"micro_batch_size", COUNT, offsetof(ps_layout, micro_batch_size)},
    {"sequence", COUNT, offsetof(ps_layout, sequence)},
    {"optimizer", TEXT, offsetof(ps_layout, optimizer)},
    {"sequence_parallel", SWITCH, offsetof(ps_layout, sequence_parallel)},
    {"selective_recompute", SWITCH, offsetof(ps_layout, selective_recompute)},
    {"ep_degree", COUNT, offsetof(ps_layout, ep)},
};
enum { FIELD_COUNT = sizeof fields / sizeof *fields };

static int64_t integer_of(arena *a, const ps_attribute *given, int64_t least, int64_t most) {
  bool is_integer = given->kind == PS_ATTRIBUTE_INT || given->kind == PS_ATTRIBUTE_BOOL;
  if (!is_integer || given->integer < least || given->integer > most)
    fail(a->context, PS_ERROR_USAGE, "the attribute %s must be an integer from %lld to %lld", given->key,
         (long long)least, (long long)most);
  return given->integer;
}

static const char *string_of(arena *a, const ps_attribute *given) {
  if (given->kind != PS_ATTRIBUTE_STRING || !given->string)
    fail(a->context, PS_ERROR_USAGE, "the attribute %s must be a string", given->key);
  return given->string;
}

static void set_field(arena *a, ps_layout *layout, const struct layout_field *field,
                      const ps_attribute *given) {
  void *place = (char *)layout + field->offset;
  switch (field->kind) {
    case COUNT: *(int *)place = (int)integer_of(a, given, 1, INT_MAX); break;
    case BYTES: *(int64_t *)place = integer_of(a, given, 0, MAX_EXACT_INTEGER); break;
    case TEXT: *(const char **)place = string_of(a, given); break;
    case SWITCH: *(bool *)place = integer_of(a, given, 0, 1); break;
  }
}

static ps_attribute get_field(const ps_layout *layout, const struct layout_field *field) {
  const void *place = (const char *)layout + field->offset;
  switch (field->kind) {
    case COUNT: return (ps_attribute){field->key, PS_ATTRIBUTE_INT, .integer = *(const int *)place};
    case BYTES: return (ps_attribute){field->key, PS_ATTRIBUTE_INT, .integer = *(const int64_t *)place};
    case TEXT: return (ps_attribute){field->key, PS_ATTRIBUTE_STRING, .string = *(const char *const *)place};
    default: return (ps_attribute){field->key, PS_ATTRIBUTE_BOOL, .integer = *(const bool *)place};
  }
}

static void cut_for_overlap(ps_layout *layout, bool is_enabled) {
  if (is_enabled && !layout->cut_forward) layout->cut_forward = "auto";
  if (is_enabled && !layout->cut_backward) layout->cut_backward = "auto";
}

static void read_attribute(arena *a, pass_settings *settings, const ps_attribute *given) {
  if (!given->key) fail(a->context, PS_ERROR_USAGE, "an attribute has no key");
  int i = 0;
  while (i < FIELD_COUNT && strcmp(fields[i].key, given->key) != 0) i++;
  if (i < FIELD_COUNT)
    set_field(a, &settings->layout, &fields[i], given);
  else if (strcmp(given->key, "pp_stage") == 0)
    settings->pp_stage = (int)integer_of(a, given, 0, MAX_STAGES - 1);
  else if (strcmp(given->key, "enable_backward_forward_overlap") == 0)
    cut_for_overlap(&settings->layout, integer_of(a, given, 0, 1));
  else if (!settings->unknown_key)
    settings->unknown_key = given->key;
}

pass_settings settings_of_attributes(arena *a, const ps_attribute *attributes, size_t count) {
  if (count && !attributes) fail(a->context, PS_ERROR_USAGE, "the array of %zu attributes is NULL", count);
  pass_settings settings = {{.size = sizeof(ps_layout)}, NO_STAGE, attributes, count, NULL};
  for (size_t i = 0; i < count; i++) read_attribute(a, &settings, &attributes[i]);
  settings.layout = layout_read(a, &settings.layout);
  return settings;
}

pass_settings settings_of_layout(arena *a, const ps_layout *given) {
  ps_layout layout = layout_read(a, given);
  ps_attribute *attributes = arena_alloc(a, FIELD_COUNT, sizeof *attributes);
  size_t count = 0;
  for (int i = 0; i < FIELD_COUNT; i++) {
    attributes[count] = get_field(&layout, &fields[i]);
    if (attributes[count].integer || attributes[count].string) count++;
  }
  return (pass_settings){layout, NO_STAGE, attributes, count, NULL};
}

void refuse_unknown_key(arena *a, const pass_settings *settings) {
  if (!settings->unknown_key) return;
  writer known = {.arena = a};
  for (int i = 0; i < FIELD_COUNT; i++) write_format(&known, "%s, ", fields[i].key);
  fail(a->context, PS_ERROR_USAGE,
       "no pass reads the attribute '%.200s'; there are %senable_backward_forward_overlap and pp_stage",
       settings->unknown_key, writer_text(&known));
}
