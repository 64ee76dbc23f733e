#include "passes/timing/costs_file.h"

#include <stddef.h>

static const double LARGEST_FIGURE = 1e30;

typedef struct figure {
  const char *key;
  size_t offset; /* in stage_costs */
  bool in_memory, gives_back, between_stages;
} figure;

static const figure figures[] = {
    {"forward", offsetof(stage_costs, forward), .in_memory = false},
    {"backward_b", offsetof(stage_costs, backward_b), .in_memory = false},
    {"backward_w", offsetof(stage_costs, backward_w), .in_memory = false},
    {"transfer", offsetof(stage_costs, transfer), .between_stages = true},
    {"forward", offsetof(stage_costs, forward_memory), .in_memory = true},
    {"backward_b", offsetof(stage_costs, backward_b_memory), .in_memory = true, .gives_back = true},
    {"backward_w", offsetof(stage_costs, backward_w_memory), .in_memory = true, .gives_back = true},
};
enum { FIGURE_COUNT = sizeof figures / sizeof *figures };

static const cJSON *owner_of(const json_document *d, const figure *f) {
  return f->in_memory ? json_find(d->root, "memory") : d->root;
}

static double read_value(const json_document *d, const figure *f, const cJSON *item) {
  double value = json_number(d, item), size = f->gives_back ? -value : value;
  if (size < 0)
    json_fail(
        d, item,
        f->gives_back ? "\"%s\" gives memory back, so it must be 0 or negative" : "\"%s\" cannot be negative",
        f->key);
  if (size > LARGEST_FIGURE)
    json_fail(d, item, "\"%s\" is past the limit of %g; choose a larger unit", f->key, LARGEST_FIGURE);
  return value;
}

static void read_figure(const json_document *d, const figure *f, stage_costs *stages, int stage_count) {
  const cJSON *item = f->between_stages ? json_find(d->root, f->key) : json_need(d, owner_of(d, f), f->key);
  bool is_list = cJSON_IsArray(item);
  int count = cJSON_GetArraySize(item);
  if (is_list && count != stage_count && !(f->between_stages && count == stage_count - 1))
    json_fail(d, item,
              "\"%s\" has %d figures, but the layout has %d stages; give one number, or one for each stage",
              f->key, count, stage_count);
  if (is_list) item = item->child;
  for (int stage = 0; item && stage < stage_count; stage++) {
    *(double *)((char *)&stages[stage] + f->offset) = read_value(d, f, item);
    if (is_list) item = item->next;
  }
}

static const cJSON *find_unless_null(const json_document *d, const char *key) {
  const cJSON *item = json_find(d->root, key);
  return cJSON_IsNull(item) ? NULL : item;
}

costs_file read_costs_file(const json_document *d, int stage_count) {
  const cJSON *memory = find_unless_null(d, "memory"), *limit = find_unless_null(d, "memory_limit");
  if (json_find(d->root, "format") && !json_find(d->root, "forward"))
    json_fail(
        d, d->root,
        "this file has no costs per stage (\"forward\" and so on); a profile's costs per op are for 'split'");
  costs_file file = {unit_costs(d->arena, stage_count), memory != NULL, limit ? json_number(d, limit) : 0};
  for (const figure *f = figures; f < figures + FIGURE_COUNT; f++)
    if (memory || !f->in_memory) read_figure(d, f, file.stages, stage_count);
  for (int stage = 0; stage < stage_count; stage++) {
    const stage_costs *c = &file.stages[stage];
    /* Thirds, written to a few places, may come to a little more than the whole. */
    if (-(c->backward_b_memory + c->backward_w_memory) > c->forward_memory * 1.001)
      json_fail(d, memory, "stage %d gives back more memory than its forward takes", stage);
  }
  if (limit && file.memory_limit <= 0)
    json_fail(d, limit, "\"memory_limit\" must be above 0; leave it out for none");
  if (limit && !memory)
    json_fail(d, limit, "\"memory_limit\" needs \"memory\", which says what each job takes");
  return file;
}

int costs_file_stage_count(const json_document *d) {
  int count = 0;
  for (const figure *f = figures; f < figures + FIGURE_COUNT; f++) {
    const cJSON *item = json_find(owner_of(d, f), f->key);
    if (cJSON_IsArray(item) && cJSON_GetArraySize(item) > count) count = cJSON_GetArraySize(item);
  }
  return count;
}
