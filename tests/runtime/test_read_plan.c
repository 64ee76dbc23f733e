/* The resharding plan, and the rounds of multi_group_broadcast. */
#include "runtime/device/philox.h"
#include "runtime/restore/read_plan.h"
#include "runtime/restore/rounds.h"
#include "tests/support/support.h"

enum { RANKS = 6, ROWS = 7, COLUMNS = 5, ELEMENTS = ROWS * COLUMNS };

static const type matrix = {.dtype = DTYPE_F32, .rank = 2, .dims = {ROWS, COLUMNS}};

static int draw(uint64_t *counter, int below) {
  return (int)(philox(2, (*counter)++, 0).words[0] % (unsigned)below);
}

/* One of 1, 2, 3 or 6 slices along an axis for each rank; the slices repeat over the ranks. */
static held_tensor random_holdings(arena *a, uint64_t *counter) {
  int axis = draw(counter, 2), slices = (int[]){1, 2, 3, 6}[draw(counter, 4)];
  int64_t extent = matrix.dims[axis], stride = (extent + slices - 1) / slices;
  held_tensor t = {"w", matrix, .holdings = arena_alloc(a, RANKS, sizeof(holding))};
  for (int rank = 0; rank < RANKS; rank++) {
    box whole = box_whole(&matrix), part = whole;
    part.offset[axis] = rank % slices * stride;
    part.shape[axis] = stride;
    if (box_intersect(&whole, &part, &part))
      t.holdings[t.holding_count++] = (holding){rank, part, rank < slices};
  }
  return t;
}

static void count_box(int *counts, const box *part, int amount) {
  box whole = box_whole(&matrix);
  for (int64_t i = 0; i < box_count(part); i++) counts[box_locate(&whole, part, i)] += amount;
}

typedef struct ledger {
  int read[ELEMENTS], received[RANKS][ELEMENTS];
  int64_t shard_done[RANKS];
} ledger;

static void enter_chunk(ledger *l, const read_chunk *chunk, int *load) {
  assert_int_equal(box_locate(&chunk->shard->part, &chunk->part, 0), l->shard_done[chunk->shard->file]);
  l->shard_done[chunk->shard->file] += box_count(&chunk->part);
  count_box(l->read, &chunk->part, 1);
  load[chunk->reader]++;
  for (const read_item *item = chunk->items; item != chunk->items + chunk->item_count; item++) {
    for (const read_item *other = chunk->items; other != item; other++)
      assert_false(box_equal(&other->part, &item->part));
    if (item->is_local) count_box(l->received[chunk->reader], &item->part, 1);
    for (int i = 0; i < item->remote_count; i++) {
      assert_int_not_equal(item->remote[i], chunk->reader);
      count_box(l->received[item->remote[i]], &item->part, 1);
      load[item->remote[i]]++;
    }
  }
}

ARENA_TEST(each_element_is_read_once_and_reaches_each_holder_once) {
  uint64_t counter = 0;
  for (int round = 0; round < 300; round++) {
    held_tensor before = random_holdings(a, &counter), after = random_holdings(a, &counter);
    const held_tensor *wanted = &after;
    catalog saved = {.parameters = {&before, 1, {0}}, .states = {&before, 0, {0}}};
    read_request request = {checkpoint_lay_out(a, &saved, RANKS),
                            &wanted,
                            1,
                            RANKS,
                            4 + 4 * draw(&counter, 20),
                            1 + draw(&counter, 4)};
    read_plan *plan = read_plan_new(a, &request);
    ledger l = {0};
    for (read_batch batch; (batch = read_plan_next(plan, a)).chunk_count;) {
      int load[RANKS] = {0};
      for (int i = 0; i < batch.chunk_count; i++) enter_chunk(&l, &batch.chunks[i], load);
      for (int rank = 0; rank < RANKS; rank++) assert_true(load[rank] <= request.batch_size);
    }
    for (int i = 0; i < after.holding_count; i++)
      count_box(l.received[after.holdings[i].rank], &after.holdings[i].part, -1);
    for (int i = 0; i < ELEMENTS; i++) {
      assert_int_equal(l.read[i], 1);
      for (int rank = 0; rank < RANKS; rank++) assert_int_equal(l.received[rank][i], 0);
    }
  }
}

/* The crown graph: colouring it greedily in this order takes 4 rounds, and DSATUR takes 2. */
ARENA_TEST(groups_that_share_no_rank_share_a_round) {
  enum { SIDE = 4 };
  int ranks[2 * SIDE][SIDE];
  ps_rank_list groups[2 * SIDE];
  for (int g = 0; g < 2 * SIDE; g++) {
    groups[g] = (ps_rank_list){ranks[g], 0};
    for (int other = 0; other < SIDE; other++)
      if (other != g / 2) ranks[g][groups[g].count++] = g % 2 ? other * SIDE + g / 2 : g / 2 * SIDE + other;
  }
  const int *rounds = assign_rounds(a, groups, 2 * SIDE, SIDE * SIDE);
  for (int g = 0; g < 2 * SIDE; g++) assert_int_equal(rounds[g], g % 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_element_is_read_once_and_reaches_each_holder_once),
      cmocka_unit_test(groups_that_share_no_rank_share_a_round),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
