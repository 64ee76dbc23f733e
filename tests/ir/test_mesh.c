/* Meshes, placements and resharding, through the public API. */
#include <stdlib.h>
#include <string.h>

#include "pipesplit/mesh.h"
#include "runtime/device/philox.h"
#include "tests/support/support.h"

enum { WORLD = 12, MOST_AXES = 3, MOST_DIMS = 3, MOST_SIZE = 7, ROOM = MOST_SIZE * MOST_SIZE * MOST_SIZE };

static const char *const names[MOST_AXES] = {"x", "y", "z"};

#define SHARD(dim) ((ps_placement){PS_SHARD, dim})
#define COPY ((ps_placement){PS_REPLICATE, 0})
#define SUM ((ps_placement){PS_PARTIAL_SUM, 0})
#define ON(...) ((const ps_placement[]){__VA_ARGS__})
#define INTS(...) ((const int[]){__VA_ARGS__})
#define SIZES(...) ((const int64_t[]){__VA_ARGS__})

static void destroy_mesh(void *mesh) { ps_mesh_destroy(mesh); }

static ps_mesh *mesh_of(arena *a, int axes, const int *sizes, const int *ranks) {
  ps_mesh *mesh;
  fail_unless_ok(a->context, ps_mesh_create(a->context, axes, names, sizes, ranks, &mesh));
  arena_defer(a, destroy_mesh, mesh);
  return mesh;
}

static ps_distribution lying(const ps_mesh *mesh, const ps_placement *placements, int dims,
                             const int64_t *shape) {
  return (ps_distribution){sizeof(ps_distribution), mesh, placements, PS_F64, dims, shape};
}

static void assert_refused(arena *a, ps_status status, const char *cause) {
  assert_int_not_equal(status, PS_OK);
  if (!strstr(ps_context_error(a->context), cause)) fail_msg("%s", ps_context_error(a->context));
}

ARENA_TEST(sub_meshes_keep_their_ranks_in_order) {
  const ps_mesh *mesh = mesh_of(a, 3, INTS(2, 3, 2), INTS(11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
  ps_mesh *line, *plane;
  const int *ranks, *sizes;
  const char *const *axes;
  assert_int_equal(ps_mesh_along(a->context, mesh, "y", 2, &line), PS_OK);
  assert_int_equal(ps_mesh_ranks(line, &ranks), 3);
  assert_memory_equal(ranks, INTS(4, 2, 0), 3 * sizeof(int));
  assert_int_equal(ps_mesh_at(a->context, mesh, "y", 1, &plane), PS_OK);
  assert_int_equal(ps_mesh_ranks(plane, &ranks), 4);
  assert_memory_equal(ranks, INTS(9, 8, 3, 2), 4 * sizeof(int));
  assert_int_equal(ps_mesh_axes(plane, &axes, &sizes), 2);
  assert_string_equal(axes[1], "z");
  ps_mesh_destroy(line);
  ps_mesh_destroy(plane);
  assert_refused(a, ps_mesh_along(a->context, mesh, "w", 2, &line), "no axis 'w'; it has x, y, z");
  assert_refused(a, ps_mesh_create(a->context, 1, names, INTS(2), INTS(1, 1), &line),
                 "rank 1 is in the mesh twice");
  assert_refused(a, ps_mesh_create(a->context, 2, names, INTS(2, 0), NULL, &line), "'y' has size 0");
  assert_refused(a, ps_mesh_create(a->context, 2, names, INTS(1024, 1025), NULL, &line),
                 "1 to 1048576 ranks");
  assert_refused(a, ps_mesh_create(a->context, 17, names, (int[17]){0}, NULL, &line), "up to 16 axes");
}

ARENA_TEST(shards_have_the_ceiling_size) {
  const int64_t starts[] = {0, 2, 4, 5, 5, 6, 7, 8}, lengths[] = {2, 2, 1, 0, 1, 1, 1, 1};
  ps_distribution d = lying(mesh_of(a, 2, INTS(2, 4), NULL), ON(SHARD(1), SHARD(-1)), 2, SIZES(3, 9));
  int64_t offset[2], local[8][2], whole[2];
  const int64_t *shapes[8];
  for (int rank = 0; rank < 8; rank++) {
    assert_int_equal(ps_distribution_slice(a->context, &d, rank, offset, local[rank]), PS_OK);
    assert_memory_equal(offset, SIZES(0, starts[rank]), sizeof offset);
    assert_memory_equal(local[rank], SIZES(3, lengths[rank]), sizeof offset);
    shapes[rank] = local[rank];
  }
  ps_distribution unknown = lying(d.mesh, d.placements, 2, NULL);
  ps_distribution even = lying(d.mesh, ON(SHARD(0), COPY), 2, NULL);
  const int64_t *halves[8] = {local[0], local[0], local[0], local[0], local[0], local[0], local[0], local[0]};
  assert_int_equal(ps_distribution_whole_shape(a->context, &even, halves, whole), PS_OK);
  assert_memory_equal(whole, SIZES(6, 2), sizeof whole);
  assert_int_equal(ps_distribution_whole_shape(a->context, &unknown, shapes, whole), PS_OK);
  assert_memory_equal(whole, d.shape, sizeof whole);
  shapes[0] = SIZES(3, 1);
  assert_refused(a, ps_distribution_whole_shape(a->context, &unknown, shapes, whole),
                 "rank 1 must hold f64[3, 1]");
}

ARENA_TEST(a_reshape_must_keep_each_ranks_size) {
  const ps_mesh *mesh = mesh_of(a, 1, INTS(2), NULL);
  ps_distribution from = lying(mesh, ON(SHARD(0)), 2, SIZES(5, 4)),
                  to = lying(mesh, ON(SHARD(0)), 3, SIZES(5, -1, 2));
  int64_t shape[3];
  assert_int_equal(ps_distribution_reshape(a->context, &from, &to, shape), PS_OK);
  assert_memory_equal(shape, SIZES(5, 2, 2), sizeof shape);
  to = lying(mesh, ON(SHARD(0)), 1, SIZES(-1));
  assert_refused(a, ps_distribution_reshape(a->context, &from, &to, shape), "rank 0 holds f64[3, 4]");
  to = lying(mesh, ON(SHARD(0)), 2, SIZES(-1, -1));
  assert_refused(a, ps_distribution_reshape(a->context, &from, &to, shape), "one -1");
  to = lying(mesh, ON(SUM), 1, SIZES(20));
  assert_refused(a, ps_distribution_reshape(a->context, &from, &to, shape), "what is partial");
}

static bool gather_text(void *out, const char *bytes, size_t length) {
  write_bytes(out, bytes, length);
  return true;
}

static const char *steps(arena *a, const ps_mesh *from, const ps_placement *old, const ps_mesh *to,
                         const ps_placement *wanted) {
  const int64_t shape[] = {8, 5, 12};
  ps_distribution before = lying(from, old, 3, shape), after = lying(to, wanted, 3, shape);
  writer text = {.arena = a};
  fail_unless_ok(a->context, ps_redistribute_explain(a->context, &before, &after,
                                                     &(ps_output){.write = gather_text, .user = &text}));
  return writer_text(&text);
}

ARENA_TEST(resharding_takes_the_cheapest_way) {
  const ps_mesh *line = mesh_of(a, 1, INTS(4), NULL), *square = mesh_of(a, 2, INTS(2, 2), NULL);
  const ps_mesh *elsewhere = mesh_of(a, 1, INTS(2), INTS(4, 5));
  assert_string_equal(steps(a, line, ON(SHARD(0)), square, ON(SHARD(0), SHARD(0))), "");
  assert_string_equal(steps(a, line, ON(SUM), square, ON(SUM, SUM)), "");
  assert_string_equal(steps(a, line, ON(COPY), square, ON(SHARD(1), SHARD(2))), "");
  assert_string_equal(steps(a, line, ON(SHARD(0)), line, ON(SUM)), "");
  assert_string_equal(steps(a, line, ON(SHARD(0)), line, ON(SHARD(2))), "all_to_all over x\n");
  assert_string_equal(steps(a, square, ON(SHARD(1), SHARD(0)), square, ON(SHARD(1), SHARD(2))),
                      "all_to_all over y\n");
  assert_string_equal(steps(a, line, ON(SHARD(1)), line, ON(COPY)), "all_gather over x\n");
  assert_string_equal(steps(a, line, ON(SUM), line, ON(SHARD(1))), "reduce_scatter over x\n");
  assert_string_equal(steps(a, square, ON(SHARD(0), SUM), square, ON(COPY, COPY)),
                      "all_reduce over y\nall_gather over x\n");
  assert_string_equal(steps(a, line, ON(SHARD(0)), elsewhere, ON(COPY)), "send_recv between the meshes\n");
}

/* The property test. Every rank draws the same cases, and values are small whole numbers, so all is exact. */

typedef struct dice {
  random_stream stream;
  uint64_t thrown;
} dice;

static int roll(dice *d, int sides) { return (int)(random_word(d->stream, d->thrown++) % (uint32_t)sides); }

typedef struct layout {
  int axes, sizes[MOST_AXES], ranks[WORLD], count;
  ps_placement placements[MOST_AXES];
} layout;

static void draw_mesh(dice *d, layout *l) {
  *l = (layout){.axes = 1 + roll(d, MOST_AXES), .count = 1};
  for (int axis = 0; axis < l->axes; axis++) {
    int most = WORLD / l->count < 4 ? WORLD / l->count : 4;
    l->sizes[axis] =
        most > 1 && roll(d, 8) ? 2 + roll(d, l->axes == 3 && axis < 2 && most > 3 ? 2 : most - 1) : 1;
    l->count *= l->sizes[axis];
  }
  bool shuffled = roll(d, 2);
  for (int i = 0; i < WORLD; i++) {
    int other = shuffled ? roll(d, i + 1) : i;
    l->ranks[i] = l->ranks[other];
    l->ranks[other] = i;
  }
}

static void draw_placements(dice *d, layout *l, int dims) {
  int family = roll(d, 4);
  for (int axis = 0; axis < l->axes; axis++) {
    int kind = roll(d, 4);
    ps_placement_kind partial = family < 2 ? PS_PARTIAL_SUM + roll(d, 2) : PS_PARTIAL_SUM + family;
    l->placements[axis] = kind < 2 && dims ? SHARD(roll(d, dims))
                          : kind == 3      ? (ps_placement){partial, 0}
                                           : COPY;
  }
}

/* One side of a case, as one rank sees it. */
typedef struct side {
  layout l;
  int dims;
  const int64_t *shape;
  ps_distribution distribution;
} side;

static int place_of(const layout *l, int member, int axis) {
  for (int inner = l->axes - 1; inner > axis; inner--) member /= l->sizes[inner];
  return member % l->sizes[axis];
}

/* Deals each dimension's indices out, afresh from the definition. */
static bool holds(const side *s, int member, int64_t element) {
  for (int dim = s->dims - 1; dim >= 0; element /= s->shape[dim--]) {
    int64_t index = element % s->shape[dim], length = s->shape[dim];
    for (int axis = 0; axis < s->l.axes; axis++) {
      if (s->l.placements[axis].kind != PS_SHARD || s->l.placements[axis].dim != dim) continue;
      int64_t each = (length + s->l.sizes[axis] - 1) / s->l.sizes[axis],
              place = place_of(&s->l, member, axis);
      if (index / each != place) return false;
      index -= place * each;
      length = length - place * each < each ? length - place * each : each;
    }
  }
  return true;
}

static int64_t element_count(const side *s) {
  int64_t count = 1;
  for (int dim = 0; dim < s->dims; dim++) count *= s->shape[dim];
  return count;
}

/* A multiple of every size that an average divides by. */
static double whole_value(int64_t element) {
  return 144 * (double)(element % 2 ? element + 1 : -element - 1);
}

/* Terms that differ from rank to rank, and reduce to the value. */
static double term_of(const layout *l, int member, int64_t element) {
  double term = whole_value(element);
  for (int axis = 0; axis < l->axes; axis++) {
    ps_placement_kind kind = l->placements[axis].kind;
    int size = l->sizes[axis], place = (place_of(l, member, axis) + (int)element) % size;
    double noise = place ? 144 : -144 * (size - 1);
    if (kind == PS_PARTIAL_SUM) term = (place ? 0 : term) + noise;
    if (kind == PS_PARTIAL_AVERAGE) term += noise;
    if (kind >= PS_PARTIAL_MAX) term += kind == PS_PARTIAL_MAX ? -place : place;
  }
  return term;
}

static int member_of(const layout *l, int rank) {
  for (int member = 0; member < l->count; member++)
    if (l->ranks[member] == rank) return member;
  return -1;
}

static void slice_whole(const side *s, int rank, bool in_terms, double *slice) {
  int member = member_of(&s->l, rank);
  memset(slice, 0, ROOM * sizeof *slice);
  for (int64_t element = 0; member >= 0 && element < element_count(s); element++)
    if (holds(s, member, element))
      *slice++ = in_terms ? term_of(&s->l, member, element) : whole_value(element);
}

/* Reduces the members' terms for an element, over the axes from `axis` on. `everyones` is [rank][ROOM]. */
static double reduce_terms(const side *s, const double *everyones, int member, int axis, int64_t at) {
  if (axis == s->l.axes) return everyones[(int64_t)s->l.ranks[member] * ROOM + at];
  ps_placement_kind kind = s->l.placements[axis].kind;
  if (kind < PS_PARTIAL_SUM) return reduce_terms(s, everyones, member, axis + 1, at);
  int stride = 1;
  for (int inner = axis + 1; inner < s->l.axes; inner++) stride *= s->l.sizes[inner];
  double result = 0;
  for (int i = 0; i < s->l.sizes[axis]; i++) {
    double term =
        reduce_terms(s, everyones, member + (i - place_of(&s->l, member, axis)) * stride, axis + 1, at);
    if (kind <= PS_PARTIAL_AVERAGE)
      result += term;
    else if (!i || (kind == PS_PARTIAL_MAX) == (term > result))
      result = term;
  }
  return kind == PS_PARTIAL_AVERAGE ? result / s->l.sizes[axis] : result;
}

static void require_slice(arena *a, const side *s, int rank, const double *got, const char *what, int seed) {
  double expected[ROOM];
  slice_whole(s, rank, false, expected);
  for (int i = 0; i < ROOM; i++)
    if (got[i] != expected[i])
      fail(a->context, PS_ERROR_RUN, "seed %d: %s %d is %g, not %g", seed, what, i, got[i], expected[i]);
}

static void check_assembly(arena *a, const side *s, const double *everyones, int seed) {
  const void *slices[WORLD];
  double whole[ROOM];
  for (int axis = 0; axis < s->l.axes; axis++)
    if (s->l.placements[axis].kind >= PS_PARTIAL_SUM) return;
  for (int member = 0; member < s->l.count; member++)
    slices[member] = everyones + (int64_t)s->l.ranks[member] * ROOM;
  fail_unless_ok(a->context, ps_distribution_assemble(a->context, &s->distribution, slices, whole));
  for (int64_t i = 0; i < element_count(s); i++)
    if (whole[i] != whole_value(i)) fail(a->context, PS_ERROR_RUN, "seed %d: assembled wrongly", seed);
}

static void try_case(arena *a, ps_group *world, int seed) {
  dice d = {random_stream_of((uint64_t)seed, 1, 0, 0), 0};
  int64_t shape[MOST_DIMS];
  int dims = roll(&d, 12) ? 1 + roll(&d, MOST_DIMS) : 0, rank = ps_group_rank(world);
  for (int dim = 0; dim < dims; dim++) shape[dim] = roll(&d, 30) ? 1 + roll(&d, MOST_SIZE) : 0;
  side sides[2] = {{.dims = dims, .shape = shape}, {.dims = dims, .shape = shape}}, *from = sides,
       *to = sides + 1;
  draw_mesh(&d, &from->l);
  to->l = from->l;
  if (!roll(&d, 3)) draw_mesh(&d, &to->l);
  for (side *s = sides; s != sides + 2; s++) {
    draw_placements(&d, &s->l, dims);
    s->distribution = lying(mesh_of(a, s->l.axes, s->l.sizes, s->l.ranks), s->l.placements, dims, shape);
  }
  double input[ROOM], output[ROOM] = {0},
                      *everyones = arena_alloc(a, (size_t)WORLD * ROOM, sizeof *everyones);
  slice_whole(from, rank, true, input);
  fail_unless_ok(a->context,
                 ps_redistribute(a->context, world, &from->distribution, &to->distribution, input, output));
  fail_unless_ok(a->context, ps_group_all_gather(world, output, everyones, ROOM, PS_F64, NULL));
  int member = member_of(&to->l, rank);
  for (int i = 0; member >= 0 && i < ROOM; i++) output[i] = reduce_terms(to, everyones, member, 0, i);
  require_slice(a, to, rank, output, "value", seed);
  check_assembly(a, to, everyones, seed);

  double gradient[ROOM] = {0};
  slice_whole(to, rank, false, input);
  fail_unless_ok(a->context, ps_redistribute_gradient(a->context, world, &from->distribution,
                                                      &to->distribution, input, gradient));
  require_slice(a, from, rank, gradient, "gradient", seed);
}

static ps_status try_cases(void *count, ps_context *context, ps_group *world) {
  trap t;
  if (TRAP(context, &t))
    for (int seed = 0; seed < *(int *)count; seed++, arena_clear(&t.scratch))
      try_case(&t.scratch, world, seed);
  return trap_close(&t);
}

ARENA_TEST(resharding_matches_slicing_the_whole_tensor) {
  int count = getenv("PIPESPLIT_THOROUGH") ? 3000 : 300;
  ps_launch_options options = {.size = sizeof options, .ranks = WORLD, .timeout = 120};
  fail_unless_ok(a->context, ps_launch(a->context, &options, try_cases, &count));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sub_meshes_keep_their_ranks_in_order),
      cmocka_unit_test(shards_have_the_ceiling_size),
      cmocka_unit_test(a_reshape_must_keep_each_ranks_size),
      cmocka_unit_test(resharding_takes_the_cheapest_way),
      cmocka_unit_test(resharding_matches_slicing_the_whole_tensor),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
