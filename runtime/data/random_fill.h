/* Values made from a seed. An element depends only on the seed, its tensor's name and its index in the whole
 * tensor, so it is the same whoever makes it, and in whatever pieces. */
#ifndef RUNTIME_DATA_RANDOM_FILL_H
#define RUNTIME_DATA_RANDOM_FILL_H

#include "ir/module.h"

typedef enum fill_kind {
  FILL_CONSTANT, /* `scale` */
  FILL_NORMAL,   /* with the standard deviation `scale` */
  FILL_UNIFORM,  /* from -1 up to 1 */
  FILL_BELOW,    /* whole numbers from 0 up to, but without, `scale` */
} fill_kind;

typedef struct fill_rule {
  fill_kind kind;
  double scale;
  dtype dtype;
  uint64_t seed, name;
} fill_rule;

/* Fails for a type that cannot be computed. */
fill_rule fill_rule_new(ps_context *context, fill_kind kind, double scale, dtype element, uint64_t seed,
                        const char *name);
/* As the `init` and `std` of a param op say. */
fill_rule fill_rule_of_param(ps_context *context, const module *m, const op *param, uint64_t seed,
                             const char *name);
void fill_elements(const fill_rule *rule, uint64_t first, int64_t count, void *out);

#endif
