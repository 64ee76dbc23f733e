/* Boxes, conversions and seeded values. */
#include <math.h>

#include "runtime/data/random_fill.h"
#include "runtime/device/philox.h"
#include "runtime/tensors/box.h"
#include "runtime/tensors/encoding.h"
#include "tests/support/support.h"

static int64_t draw(uint64_t *counter, int64_t below) { return philox(1, (*counter)++, 0).words[0] % below; }

static box random_part(uint64_t *counter, const box *of) {
  box part = *of;
  for (int i = 0; i < of->rank; i++) {
    int64_t skipped = draw(counter, 2) ? 0 : draw(counter, of->shape[i]);
    part.offset[i] += skipped;
    part.shape[i] = draw(counter, 2) ? of->shape[i] - skipped : 1 + draw(counter, of->shape[i] - skipped);
  }
  return part;
}

/* Each element of `part` as its index in the whole tensor, by plain counting. */
static int list_elements(const box *whole, const box *part, int *out) {
  int count = 0;
  for (int index = 0; index < box_count(whole); index++) {
    bool inside = true;
    for (int64_t axis = whole->rank - 1, rest = index; axis >= 0; rest /= whole->shape[axis--]) {
      int64_t at = rest % whole->shape[axis] - part->offset[axis];
      inside &= at >= 0 && at < part->shape[axis];
    }
    if (inside) out[count++] = index;
  }
  return count;
}

static void chunks_copy_a_box_in_order(void **state) {
  (void)state;
  enum { MOST = 5 * 5 * 5 * 5 };
  uint64_t counter = 0;
  for (int round = 0; round < 500; round++) {
    box whole = {.rank = (int)draw(&counter, 5)};
    for (int i = 0; i < whole.rank; i++) whole.shape[i] = 1 + draw(&counter, 5);
    box holder = random_part(&counter, &whole), part = random_part(&counter, &holder);
    int held[MOST], expected[MOST], copied[MOST], done = 0;
    list_elements(&whole, &holder, held);
    int count = list_elements(&whole, &part, expected);
    int64_t most = 1 + draw(&counter, 30);
    for (int64_t k = 0; k < box_chunk_count(&part, most); k++) {
      box chunk = box_chunk(&part, most, k);
      assert_in_range(box_count(&chunk), 1, most);
      assert_int_equal(box_locate(&part, &chunk, 0), done);
      box_copy(copied + done, &chunk, held, &holder, &chunk, sizeof(int));
      done += (int)box_count(&chunk);
    }
    assert_int_equal(done, count);
    assert_memory_equal(copied, expected, count * sizeof(int));
  }
}

static void integers_convert_only_where_they_fit(void **state) {
  (void)state;
  int64_t wide[] = {-128, 127, 128};
  int8_t narrow[3];
  assert_int_equal(encoding_convert(encoding_named("I64"), wide, DTYPE_I8, narrow, 3), 2);
  assert_int_equal(narrow[0], -128);
  assert_int_equal(encoding_convert(encoding_named("I64"), wide, DTYPE_U8, narrow, 3), 0);
  uint64_t huge[] = {INT64_MAX, (uint64_t)INT64_MAX + 1};
  assert_int_equal(encoding_convert(encoding_named("U64"), huge, DTYPE_I64, wide, 2), 1);
  double large[] = {3e38, INFINITY, 4e38};
  float single[3];
  assert_int_equal(encoding_convert(encoding_named("F64"), large, DTYPE_F32, single, 3), 2);
}

ARENA_TEST(seeded_values_are_the_same_in_any_pieces) {
  for (fill_kind kind = FILL_NORMAL; kind <= FILL_BELOW; kind++) {
    fill_rule rule = fill_rule_new(a->context, kind, 50, DTYPE_F32, 3, "w");
    float whole[40], pieces[40];
    fill_elements(&rule, 0, 40, whole);
    for (int at = 0; at < 40; at += 5) fill_elements(&rule, (uint64_t)at, 5, pieces + at);
    assert_memory_equal(whole, pieces, sizeof whole);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(chunks_copy_a_box_in_order),
      cmocka_unit_test(integers_convert_only_where_they_fit),
      cmocka_unit_test(seeded_values_are_the_same_in_any_pieces),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
