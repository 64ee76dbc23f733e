#include "ir/plan/shared_names.h"

#include "ir/base/name_map.h"
#include "ir/dialect.h"

static int *number_ops(arena *a, name_map *map, const module *m) {
  int *of_op = arena_ints(a, (size_t)m->op_count, NO_NAME);
  for (int i = 0; i < m->op_count;) {
    const char *names[NAME_BATCH];
    int ops[NAME_BATCH], numbers[NAME_BATCH], count = 0;
    for (; i < m->op_count && count < NAME_BATCH; i++) {
      if (op_shared_value(m, &m->ops[i]) == NO_VALUE) continue;
      names[count] = m->dialect->shared_name(m, &m->ops[i]);
      ops[count++] = i;
    }
    name_map_number(map, names, count, numbers);
    for (int k = 0; k < count; k++) of_op[ops[k]] = numbers[k];
  }
  return of_op;
}

shared_names number_shared_names(arena *a, const rank_plan *rank) {
  name_map map = {.arena = arena_new(a)};
  for (int i = 0; i < rank->external_count; i++) name_map_add(&map, rank->externals[i], (int)map.count);
  shared_names names = {.external_count = (int)map.count,
                        .of_op = arena_alloc(a, (size_t)rank->program_count, sizeof *names.of_op)};
  for (int p = 0; p < rank->program_count; p++) names.of_op[p] = number_ops(a, &map, rank->programs[p].body);
  names.count = (int)map.count;
  arena_free(map.arena);
  return names;
}
