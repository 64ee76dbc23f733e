/* The loss's tally, the gradient's scale, the learning rate, and the optimizers. */
#include <math.h>

#include "runtime/cpu/kernels.h"
#include "runtime/device/learning_rate.h"
#include "runtime/device/scalars.h"

static bool run_tally(const void *settings, const kernel_call *call) {
  const dtype *elements = settings;
  double *tally = call->data[2];
  for (int i = 0; i < 2; i++)
    tally[i] = (call->accumulate ? tally[i] : 0) + load_number(call->data[i], elements[i], 0);
  return true;
}

kernel cpu_tally(cpu_device *d, const module *m, const op *o) {
  dtype elements[] = {arg_type(m, o, 0)->dtype, arg_type(m, o, 1)->dtype};
  return cpu_kernel(d, run_tally, elements, sizeof elements);
}

typedef struct gradient_scale_settings {
  double clip_norm;
  const int *order; /* NULL where it does not clip */
  int count;
} gradient_scale_settings;

static bool run_gradient_scale(const void *settings, const kernel_call *call) {
  const gradient_scale_settings *s = settings;
  double count = ((const double *)call->data[0])[1], scale = count == 0 ? 0 : 1 / count;
  if (s->order) {
    double squares = 0;
    for (int i = 0; i < s->count; i++) squares += ((const double *)call->data[1])[s->order[i]];
    double clip = s->clip_norm / (fabs(scale) * sqrt(squares) + 1e-6);
    scale *= clip > 1 ? 1 : clip;
  }
  *(float *)call->data[s->order ? 2 : 1] = (float)scale;
  return true;
}

kernel cpu_gradient_scale(cpu_device *d, __attribute__((unused)) const module *m, const op *o) {
  gradient_scale_settings s = {.clip_norm = op_float(o, "clip_norm")};
  const attr *given = op_attr(o, "order");
  if (given) {
    int *order = arena_ints(d->base.arena, given->count, 0);
    for (int i = 0; i < given->count; i++) order[i] = (int)given->items[i].integer;
    s.order = order;
    s.count = given->count;
  }
  return cpu_kernel(d, run_gradient_scale, &s, sizeof s);
}

static bool run_learning_rate(const void *settings, const kernel_call *call) {
  *(double *)call->data[0] = rate_at(settings, call->step);
  return true;
}

kernel cpu_learning_rate(cpu_device *d, __attribute__((unused)) const module *m, const op *o) {
  rate_schedule s = rate_schedule_of(o);
  return cpu_kernel(d, run_learning_rate, &s, sizeof s);
}

/* An optimizer's buffers. */
enum { WEIGHT, GRADIENT, SCALE, RATE, FIRST_MOMENT, SECOND_MOMENT };

typedef struct sgd_settings {
  pieces elements;
  float weight_decay, momentum;
  bool has_velocity;
} sgd_settings;

static void sgd_item(const work *w, int64_t item) {
  const sgd_settings *s = w->settings;
  sgd_step step = {*floats(w, SCALE), (float)*(const double *)w->data[RATE], s->weight_decay, s->momentum};
  int64_t at = piece_start(s->elements, item);
  w->routines->sgd(&step, floats(w, WEIGHT) + at, floats(w, GRADIENT) + at,
                   s->has_velocity ? floats(w, FIRST_MOMENT) + at : NULL, piece_size(s->elements, item));
}

kernel cpu_sgd(cpu_device *d, const module *m, const op *o) {
  sgd_settings s = {pieces_of(type_count(arg_type(m, o, WEIGHT)), 1), (float)op_float(o, "weight_decay"),
                    (float)op_float(o, "momentum"), o->arg_count > FIRST_MOMENT};
  return cpu_item_kernel(d, sgd_item, piece_count(s.elements), &s, sizeof s);
}

typedef struct adamw_settings {
  pieces elements;
  double weight_decay, beta1, beta2, eps;
} adamw_settings;

typedef struct adamw_run {
  pieces elements;
  adamw_step step;
} adamw_run;

static void adamw_item(const work *w, int64_t item) {
  const adamw_run *r = w->settings;
  int64_t at = piece_start(r->elements, item);
  w->routines->adamw(&r->step, floats(w, WEIGHT) + at, floats(w, GRADIENT) + at, floats(w, FIRST_MOMENT) + at,
                     floats(w, SECOND_MOMENT) + at, piece_size(r->elements, item));
}

static bool run_adamw(const void *settings, const kernel_call *call) {
  const adamw_settings *s = settings;
  double rate = *(const double *)call->data[RATE], step = (double)call->step;
  adamw_run r = {s->elements,
                 {.scale = *(const float *)call->data[SCALE],
                  .shrink = (float)(1 - rate * s->weight_decay),
                  .mean_gain = (float)(1 - s->beta1),
                  .beta2 = (float)s->beta2,
                  .variance_gain = (float)(1 - s->beta2),
                  .step_size = (float)(rate / (1 - pow(s->beta1, step))),
                  .root_correction = (float)(1 / sqrt(1 - pow(s->beta2, step))),
                  .eps = (float)s->eps}};
  cpu_for_each(call, &r, adamw_item, piece_count(r.elements));
  return true;
}

kernel cpu_adamw(cpu_device *d, const module *m, const op *o) {
  adamw_settings s = {pieces_of(type_count(arg_type(m, o, WEIGHT)), 1), op_float(o, "weight_decay"),
                      op_float(o, "beta1"), op_float(o, "beta2"), op_float(o, "eps")};
  return cpu_kernel(d, run_adamw, &s, sizeof s);
}
