/* The rate that a `learning_rate` op gives at each step, on every device. */
#ifndef RUNTIME_DEVICE_LEARNING_RATE_H
#define RUNTIME_DEVICE_LEARNING_RATE_H

#include <math.h>

#include "ir/module.h"

typedef struct rate_schedule {
  double peak, least;
  int64_t warmup_steps, decay_steps;
  bool decays, cosine;
} rate_schedule;

static inline rate_schedule rate_schedule_of(const op *o) {
  return (rate_schedule){.peak = op_float(o, "lr"),
                         .least = op_float(o, "min_lr"),
                         .warmup_steps = op_int(o, "warmup_steps"),
                         .decay_steps = op_int(o, "decay_steps"),
                         .decays = !op_string_is(o, "decay", "none"),
                         .cosine = op_string_is(o, "decay", "cosine")};
}

static inline double rate_at(const rate_schedule *s, int64_t step) {
  if (step <= s->warmup_steps) return s->peak * (double)step / (double)s->warmup_steps;
  if (!s->decays) return s->peak;
  if (step >= s->decay_steps) return s->least;
  double progress = (double)(step - s->warmup_steps) / (double)(s->decay_steps - s->warmup_steps);
  return s->least + (s->peak - s->least) * (s->cosine ? (1 + cos(M_PI * progress)) / 2 : 1 - progress);
}

#endif
