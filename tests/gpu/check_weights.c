/* check_weights GOT EXPECTED: two safetensors files agree within 1e-5. For hosts that have no Python. */
#include <math.h>

#include "runtime/tensors/safetensors.h"
#include "tests/support/support.h"

static const float *floats_of(arena *a, const stored_tensor *t) {
  float *values = arena_alloc(a, (size_t)box_count(&t->whole), sizeof *values);
  stored_read(a->context, t, 0, box_count(&t->whole), DTYPE_F32, values);
  return values;
}

ARENA_TEST(weights_agree) {
  char **paths = data;
  const tensor_set *got = safetensors_read(a, byte_source_open(a, paths[0]));
  const tensor_set *expected = safetensors_read(a, byte_source_open(a, paths[1]));
  assert_true(expected->count > 0);
  for (const stored_tensor *wanted = expected->items; wanted < expected->items + expected->count; wanted++) {
    const stored_tensor *found = tensor_set_find(got, wanted->name);
    assert_non_null(found);
    assert_int_equal(box_count(&found->whole), box_count(&wanted->whole));
    const float *x = floats_of(a, found), *y = floats_of(a, wanted);
    for (int64_t i = 0; i < box_count(&wanted->whole); i++)
      if (!(fabsf(x[i] - y[i]) <= 1e-5F)) fail_msg("%s holds %.9g, not %.9g", wanted->name, x[i], y[i]);
  }
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(weights_agree, argv + 1)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
