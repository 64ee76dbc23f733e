#include "runtime/device/philox.h"
#include "tests/support/support.h"

static void expect_block(philox_block block, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  const uint32_t expected[] = {a, b, c, d};
  for (int i = 0; i < 4; i++) assert_int_equal(block.words[i], expected[i]);
}

/* The known answers that Random123 publishes for philox4x32 with 10 rounds. */
static void matches_the_published_vectors(__attribute__((unused)) void **state) {
  expect_block(philox(0, 0, 0), 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8);
  expect_block(philox(UINT64_MAX, UINT64_MAX, UINT64_MAX), 0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd);
  expect_block(philox(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e), 0xd16cfe09, 0x94fdcceb,
               0x5001e420, 0x24126ea1);
}

static void a_stream_depends_on_each_of_its_parts(__attribute__((unused)) void **state) {
  const random_stream streams[] = {random_stream_of(1, 1, 1, 1), random_stream_of(2, 1, 1, 1),
                                   random_stream_of(1, 2, 1, 1), random_stream_of(1, 1, 2, 1),
                                   random_stream_of(1, 1, 1, 2)};
  for (int i = 0; i < 5; i++)
    for (int j = 0; j < i; j++) assert_int_not_equal(random_word(streams[i], 5), random_word(streams[j], 5));
}

static void dropout_drops_its_share_and_keeps_the_mean(__attribute__((unused)) void **state) {
  random_stream stream = random_stream_of(7, 1, 0, 42);
  int dropped = 0;
  for (int i = 0; i < 40000; i++) {
    float y = dropout_apply(dropout_rule_of(0.75), random_word(stream, i), 1);
    assert_true(y == 0 || y == 4);
    dropped += y == 0;
  }
  assert_in_range(dropped, 29700, 30300);
  assert_true(dropout_apply(dropout_rule_of(0), 0, 3) == 3);
  assert_true(dropout_apply(dropout_rule_of(1), UINT32_MAX, 3) == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(matches_the_published_vectors),
                                     cmocka_unit_test(a_stream_depends_on_each_of_its_parts),
                                     cmocka_unit_test(dropout_drops_its_share_and_keeps_the_mean)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
