#include "ir/plan/stage_costs.h"

#include <math.h>

static const struct {
  const char *key;
  size_t offset;
  bool is_time;
} fields[] = {
    {"forward", offsetof(stage_costs, forward), true},
    {"backward_b", offsetof(stage_costs, backward_b), true},
    {"backward_w", offsetof(stage_costs, backward_w), true},
    {"transfer", offsetof(stage_costs, transfer), true},
    {"reduce_grad", offsetof(stage_costs, reduce_grad), true},
    {"opt", offsetof(stage_costs, opt), true},
    {"forward_memory", offsetof(stage_costs, forward_memory), false},
    {"backward_b_memory", offsetof(stage_costs, backward_b_memory), false},
    {"backward_w_memory", offsetof(stage_costs, backward_w_memory), false},
};
enum { FIELD_COUNT = sizeof fields / sizeof *fields };

void write_stage_costs(writer *out, const stage_costs *costs, int stage_count) {
  bool has_memory = false;
  for (int s = 0; s < stage_count; s++) has_memory |= costs[s].forward_memory != 0;
  for (int f = 0; f < FIELD_COUNT && (has_memory || fields[f].is_time); f++) {
    write_format(out, "%s\"%s\": [", f ? ", " : "{", fields[f].key);
    for (int s = 0; s < stage_count; s++) {
      if (s) write_text(out, ", ");
      write_double(out, *(const double *)((const char *)&costs[s] + fields[f].offset));
    }
    write_text(out, "]");
  }
  write_text(out, "}");
}

stage_costs *read_stage_costs(arena *a, const json_document *document, const cJSON *object, int stage_count) {
  stage_costs *costs = arena_alloc(a, (size_t)stage_count, sizeof *costs);
  for (int f = 0; f < FIELD_COUNT; f++) {
    const cJSON *list = json_find(object, fields[f].key), *item;
    if (list && cJSON_GetArraySize(json_list(document, list)) != stage_count)
      json_fail(document, list, "\"%s\" must have one number for each of the %d stages", fields[f].key,
                stage_count);
    stage_costs *stage = costs;
    cJSON_ArrayForEach(item, list) {
      double number = json_number(document, item);
      if ((fields[f].is_time && number < 0) || fabs(number) > 1e100)
        json_fail(document, item, "this cost is out of range");
      *(double *)((char *)stage++ + fields[f].offset) = number;
    }
  }
  return costs;
}
