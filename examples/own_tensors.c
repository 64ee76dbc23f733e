/* A host with no pipesplit program saves its own tensors on 4 ranks, by rows, and loads them on 3, by
 * columns.
 *
 * usage: own_tensors FOLDER */
#include <pipesplit/checkpoint.h>
#include <stdio.h>

enum { ROWS = 10, COLUMNS = 7, STEP = 500 };

static const int64_t whole[] = {ROWS, COLUMNS};

static float element(int64_t row, int64_t column) { return (float)(100 * row + column); }

/* This rank's share along one axis. */
static void divide(ps_group *world, int axis, int64_t *offset, int64_t *shape) {
  int rank = ps_group_rank(world), ranks = ps_group_size(world);
  offset[!axis] = 0;
  shape[!axis] = whole[!axis];
  offset[axis] = whole[axis] * rank / ranks;
  shape[axis] = whole[axis] * (rank + 1) / ranks - offset[axis];
}

static ps_status save(void *folder, ps_context *context, ps_group *world) {
  (void)context;
  int64_t offset[2], shape[2], seen = 12345;
  float mine[ROWS * COLUMNS];
  divide(world, 0, offset, shape);
  for (int64_t i = 0; i < shape[0] * shape[1]; i++) mine[i] = element(offset[0] + i / shape[1], i % shape[1]);
  const ps_tensor_part parts[] = {{"matrix", PS_F32, 2, whole, offset, shape, mine},
                                  {.name = "seen", .dtype = PS_I64, .data = &seen}};
  return ps_tensors_save(world, folder, STEP, parts, 2);
}

static ps_status load(void *folder, ps_context *context, ps_group *world) {
  (void)context;
  int64_t offset[2], shape[2], seen = 0, step = 0;
  float mine[ROWS * COLUMNS] = {0};
  divide(world, 1, offset, shape);
  const ps_tensor_part parts[] = {{"matrix", PS_F32, 2, whole, offset, shape, mine},
                                  {.name = "seen", .dtype = PS_I64, .data = &seen}};
  ps_status status = ps_tensors_load(world, folder, parts, 2, &step);
  int wrong = (seen != 12345) + (step != STEP);
  for (int64_t i = 0; i < shape[0] * shape[1]; i++)
    wrong += mine[i] != element(i / shape[1], offset[1] + i % shape[1]);
  printf("rank %d has %d columns, and %d wrong numbers\n", ps_group_rank(world), (int)shape[1], wrong);
  return status;
}

int main(int count, char **arguments) {
  ps_context *context = count == 2 ? ps_context_create(NULL) : NULL;
  if (!context) return 2;
  ps_launch_options options = {.size = sizeof options, .ranks = 4};
  ps_status status = ps_launch(context, &options, save, arguments[1]);
  options.ranks = 3;
  if (status == PS_OK) status = ps_launch(context, &options, load, arguments[1]);
  if (status != PS_OK) fprintf(stderr, "%s\n", ps_context_error(context));
  ps_context_destroy(context);
  return status != PS_OK;
}
