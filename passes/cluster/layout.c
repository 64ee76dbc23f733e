#include "passes/cluster/layout.h"

#include <stdlib.h>
#include <strings.h>

#include "ir/base/context.h"
#include "ir/base/limits.h"

enum { MOST_WORDS = 4 };

/* A key with no words takes a count, or a schedule's name. */
static const struct {
  const char *name, *words[MOST_WORDS + 1];
} keys[KEY_COUNT] = {
    [KEY_TP] = {.name = "tp"},
    [KEY_PP] = {.name = "pp"},
    [KEY_DP] = {.name = "dp"},
    [KEY_EP] = {.name = "ep"},
    [KEY_MICRO_BATCH_SIZE] = {.name = "micro_batch_size"},
    [KEY_RECOMPUTE] = {"recompute", {"none", "selective", "full"}},
    [KEY_ATTENTION] = {"attention", {"flash", "plain"}},
    [KEY_SEQUENCE_PARALLEL] = {"sequence_parallel", {"false", "true"}},
    [KEY_ZERO] = {"zero", {"0", "1", "2", "3"}},
    [KEY_CHUNKS] = {.name = "chunks"},
    [KEY_SCHEDULE] = {.name = "schedule"},
    [KEY_CUTS] = {"cuts", {"even", "balanced"}},
};

const char *key_name(layout_key key) { return keys[key].name; }

/* NULL past the last. */
static const char *word_of(layout_key key, int value) {
  if (key != KEY_SCHEDULE) return keys[key].words[value];
  return named_schedules[value] ? named_schedules[value]->name : NULL;
}

const char *key_value(arena *a, const cluster_layout *l, layout_key key) {
  return word_of(key, 0) ? word_of(key, l->values[key]) : arena_format(a, "%d", l->values[key]);
}

void write_layout_keys(arena *a, writer *out, const cluster_layout *l) {
  static const layout_key order[KEY_COUNT] = {
      KEY_PP,     KEY_TP,       KEY_DP,        KEY_EP,        KEY_MICRO_BATCH_SIZE,
      KEY_CHUNKS, KEY_SCHEDULE, KEY_RECOMPUTE, KEY_ATTENTION, KEY_SEQUENCE_PARALLEL,
      KEY_ZERO,   KEY_CUTS};
  for (int i = 0; i < KEY_COUNT; i++) {
    layout_key key = order[i];
    const char *quote = word_of(key, 0) && key != KEY_SEQUENCE_PARALLEL && key != KEY_ZERO ? "\"" : "";
    write_format(out, "%s\"%s\": %s%s%s", i ? ", " : "", keys[key].name, quote, key_value(a, l, key), quote);
  }
}

static int read_word(arena *a, layout_key key, const char *text) {
  if (key == KEY_SCHEDULE && find_named_schedule(text)) text = find_named_schedule(text)->name;
  if (key == KEY_SEQUENCE_PARALLEL && (text[0] == '0' || text[0] == '1') && !text[1]) return text[0] - '0';
  writer known = {.arena = a};
  for (int value = 0; word_of(key, value); value++) {
    if (strcasecmp(word_of(key, value), text) == 0) return value;
    write_format(&known, "%s%s", !value ? "" : word_of(key, value + 1) ? ", " : " or ", word_of(key, value));
  }
  fail(a->context, PS_ERROR_USAGE, "--fix: %s is '%.100s', but must be %s", keys[key].name, text,
       writer_text(&known));
}

static int read_count(arena *a, layout_key key, const char *text) {
  char *end;
  long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > MAX_PROCESSES)
    fail(a->context, PS_ERROR_USAGE, "--fix: %s is '%.100s', but must be a whole number from 1 to %d",
         keys[key].name, text, MAX_PROCESSES);
  return (int)count;
}

static layout_key read_key(arena *a, char *name) {
  for (char *dash = strchr(name, '-'); dash; dash = strchr(dash, '-')) *dash = '_';
  writer known = {.arena = a};
  for (layout_key key = 0; key < KEY_COUNT; key++) {
    if (strcasecmp(keys[key].name, name) == 0) return key;
    write_format(&known, "%s%s", key ? ", " : "", keys[key].name);
  }
  fail(a->context, PS_ERROR_USAGE, "--fix has no key '%.100s'; its keys are %s", name, writer_text(&known));
}

cluster_layout read_fixed_keys(arena *a, const char *text) {
  cluster_layout l;
  for (int key = 0; key < KEY_COUNT; key++) l.values[key] = OPEN;
  char *rest = NULL;
  for (char *item = strtok_r(arena_format(a, "%s", text ? text : ""), ", \t", &rest); item;
       item = strtok_r(NULL, ", \t", &rest)) {
    char *value = strchr(item, '=');
    if (!value)
      fail(a->context, PS_ERROR_USAGE, "--fix takes KEY=VALUE,..., such as pp=8,tp=4, not '%.100s'", item);
    *value++ = '\0';
    layout_key key = read_key(a, item);
    if (l.values[key] != OPEN) fail(a->context, PS_ERROR_USAGE, "--fix gives %s twice", keys[key].name);
    l.values[key] = word_of(key, 0) ? read_word(a, key, value) : read_count(a, key, value);
  }
  return l;
}
