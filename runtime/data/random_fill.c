#include "runtime/data/random_fill.h"

#include <math.h>
#include <string.h>

#include "ir/base/name_map.h"
#include "runtime/device/philox.h"
#include "runtime/device/scalars.h"

enum { PER_BLOCK = 4 };

fill_rule fill_rule_new(ps_context *context, fill_kind kind, double scale, dtype element, uint64_t seed,
                        const char *name) {
  if (element == DTYPE_F16)
    fail(context, PS_ERROR_INPUT, "%%%s is %s, which cannot be made from a seed; give it in a file", name,
         dtype_name(element));
  double held = element == DTYPE_BOOL ? 2 : element == DTYPE_U8 ? 256 : element == DTYPE_I8 ? 128 : 0x1p31;
  if (kind == FILL_BELOW && scale > held) scale = held;
  return (fill_rule){kind, scale, element, seed, name_hash(name, strlen(name))};
}

fill_rule fill_rule_of_param(ps_context *context, const module *m, const op *param, uint64_t seed,
                             const char *name) {
  dtype element = result_type(m, param, 0)->dtype;
  if (!op_string_is(param, "init", "normal"))
    return fill_rule_new(context, FILL_CONSTANT, op_string_is(param, "init", "ones"), element, seed, name);
  if (!dtype_is_float(element))
    fail_at(context, op_location(m, param),
            "%%%s is %s, so it cannot start from a normal distribution; set `init`, or give its weights",
            name, dtype_name(element));
  return fill_rule_new(context, FILL_NORMAL, op_float(param, "std"), element, seed, name);
}

/* The Box-Muller transform. */
static void make_normal_pair(const uint32_t *words, double deviation, double *values) {
  double radius = deviation * sqrt(-2 * log((words[0] + 0.5) * 0x1p-32));
  double angle = 2 * M_PI * 0x1p-32 * words[1];
  values[0] = radius * cos(angle);
  values[1] = radius * sin(angle);
}

static void make_block(const fill_rule *rule, random_stream stream, uint64_t index, double *values) {
  if (rule->kind == FILL_CONSTANT) {
    for (int i = 0; i < PER_BLOCK; i++) values[i] = rule->scale;
    return;
  }
  philox_block block = random_block(stream, index);
  if (rule->kind == FILL_NORMAL)
    for (int i = 0; i < PER_BLOCK; i += 2) make_normal_pair(block.words + i, rule->scale, values + i);
  else if (rule->kind == FILL_UNIFORM)
    for (int i = 0; i < PER_BLOCK; i++) values[i] = (block.words[i] >> 8) * 0x1p-23 - 1;
  else
    for (int i = 0; i < PER_BLOCK; i++) values[i] = (double)(block.words[i] * (uint64_t)rule->scale >> 32);
}

static void store(dtype element, void *out, int64_t i, double number) {
  switch (element) {
    case DTYPE_BF16:
    case DTYPE_F32: set_real(reals_of(out, element), i, (float)number); break;
    case DTYPE_F64: ((double *)out)[i] = number; break;
    case DTYPE_I64: ((int64_t *)out)[i] = (int64_t)number; break;
    case DTYPE_I32: ((int32_t *)out)[i] = (int32_t)number; break;
    default: ((uint8_t *)out)[i] = (uint8_t)number; break;
  }
}

void fill_elements(const fill_rule *rule, uint64_t first, int64_t count, void *out) {
  /* Step 0, which no dropout mask has. An input and a parameter never share a name. */
  random_stream stream = random_stream_of(rule->seed, 0, 0, rule->name);
  for (int64_t i = 0; i < count;) {
    double values[PER_BLOCK];
    uint64_t at = first + (uint64_t)i;
    make_block(rule, stream, at / PER_BLOCK, values);
    for (uint64_t lane = at % PER_BLOCK; lane < PER_BLOCK && i < count; lane++)
      store(rule->dtype, out, i++, values[lane]);
  }
}
