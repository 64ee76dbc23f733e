/* Which inputs end up as ids, of an embedding's rows or a loss's classes, and how large those may be. */
#ifndef RUNTIME_DATA_ID_LIMITS_H
#define RUNTIME_DATA_ID_LIMITS_H

#include "ir/base/name_map.h"
#include "ir/plan/plan.h"

/* Both are counts of ids from 0, or 0 where there is no limit. They differ where an input becomes an id by
 * arithmetic that is not followed. */
typedef struct id_limit {
  int64_t safe;  /* values below it stay in range */
  int64_t valid; /* values from it up are certain to be out of range */
} id_limit;

typedef struct id_limits {
  name_map by_name;
  id_limit *items;
  int count;
} id_limits;

/* Follows `whole`, the plan's source program; or, where that is NULL, the sub-programs across their messages.
 */
const id_limits *find_id_limits(arena *a, const ps_plan *plan, const module *whole);
id_limit id_limit_of(const id_limits *limits, const char *input);

#endif
