/* The public calls that start an operation: each is checked, then posted. */
#include <inttypes.h>

#include "runtime/comm/world.h"

_Static_assert((int)PS_BOOL == DTYPE_BOOL && (int)PS_I64 == DTYPE_I64 && (int)PS_F64 == DTYPE_F64,
               "the public element types are the IR's");

static void check_buffer(ps_context *context, const void *buffer, int64_t count, dtype element) {
  if (count < 0 || count > MAX_TENSOR_BYTES / dtype_size(element))
    fail(context, PS_ERROR_USAGE, "an operation cannot have %" PRId64 " elements", count);
  if (count && !buffer) fail(context, PS_ERROR_USAGE, "a buffer of %" PRId64 " elements is NULL", count);
}

static void check_uneven(const ps_group *group, const operation *o) {
  ps_context *context = group->member->context;
  for (int r = 0; r < group->size; r++) {
    check_buffer(context, o->input, o->input_counts[r], o->dtype);
    check_buffer(context, o->output, o->output_counts[r], o->dtype);
  }
  if (o->input_counts[group->rank] != o->output_counts[group->rank])
    fail(context, PS_ERROR_USAGE, "in an all-to-all, rank %d must receive from itself what it sends itself",
         group->rank);
}

static void check_operation(const ps_group *group, const operation *o) {
  ps_context *context = group->member->context;
  if ((unsigned)o->dtype >= DTYPE_OTHER)
    fail(context, PS_ERROR_USAGE, "there is no element type %d", o->dtype);
  if ((unsigned)o->reduction > PS_PRODUCT)
    fail(context, PS_ERROR_USAGE, "there is no reduction %d", o->reduction);
  if (o->peer < 0 || o->peer >= group->size)
    fail(context, PS_ERROR_USAGE, "there is no rank %d in a group of %d", o->peer, group->size);
  if (o->kind != OPERATION_RECV && o->kind != OPERATION_BROADCAST)
    check_buffer(context, o->input, o->count, o->dtype);
  if (o->kind != OPERATION_SEND) check_buffer(context, o->output, o->count, o->dtype);
  if (o->input_counts) check_uneven(group, o);
  if (o->kind == OPERATION_ALL_TO_ALL && o->input && o->input == o->output)
    fail(context, PS_ERROR_USAGE, "an all-to-all cannot work in place");
}

static void check_and_post(ps_group *group, const operation *operations, int count, ps_task **task) {
  if (task) *task = NULL;
  int unmatched = 0;
  for (const operation *o = operations; o < operations + count; o++) {
    check_operation(group, o);
    if (o->peer == group->rank) unmatched += (o->kind == OPERATION_SEND) - (o->kind == OPERATION_RECV);
  }
  if (unmatched)
    fail(group->member->context, PS_ERROR_USAGE,
         "a message from rank %d to itself needs both halves in one batch", group->rank);
  if (task)
    *task = group_post(group, operations, count, NULL);
  else
    group_run(group, operations, count, NULL);
}

static ps_status start(ps_group *group, operation o, ps_dtype element, ps_task **task) {
  o.dtype = (dtype)element;
  trap t;
  if (TRAP(group->member->context, &t)) check_and_post(group, &o, 1, task);
  return trap_close(&t);
}

ps_status ps_group_send(ps_group *group, const void *data, int64_t count, ps_dtype dtype, int to,
                        ps_task **task) {
  return start(group, (operation){.kind = OPERATION_SEND, .peer = to, .input = data, .count = count}, dtype,
               task);
}

ps_status ps_group_recv(ps_group *group, void *data, int64_t count, ps_dtype dtype, int from,
                        ps_task **task) {
  return start(group, (operation){.kind = OPERATION_RECV, .peer = from, .output = data, .count = count},
               dtype, task);
}

static void start_batch(ps_group *group, arena *scratch, const ps_transfer *transfers, int count,
                        ps_task **task) {
  if (count < 0 || (count && !transfers))
    fail(scratch->context, PS_ERROR_USAGE, "a batch needs its transfers");
  operation few[8];
  operation *operations = count <= 8 ? few : arena_alloc(scratch, (size_t)count, sizeof *operations);
  for (int i = 0; i < count; i++) {
    const ps_transfer *t = &transfers[i];
    operations[i] = (operation){.kind = t->receives ? OPERATION_RECV : OPERATION_SEND,
                                .dtype = (dtype)t->dtype,
                                .peer = t->peer,
                                .input = t->receives ? NULL : t->data,
                                .output = t->receives ? t->data : NULL,
                                .count = t->count};
  }
  check_and_post(group, operations, count, task);
}

ps_status ps_group_batch(ps_group *group, const ps_transfer *transfers, int count, ps_task **task) {
  trap t;
  if (TRAP(group->member->context, &t)) start_batch(group, &t.scratch, transfers, count, task);
  return trap_close(&t);
}

static operation collective(operation_kind kind, const void *input, void *output, int64_t count) {
  return (operation){.kind = kind, .input = input, .output = output, .count = count};
}

ps_status ps_group_all_reduce(ps_group *group, const void *input, void *output, int64_t count, ps_dtype dtype,
                              ps_reduction reduction, ps_task **task) {
  operation o = collective(OPERATION_ALL_REDUCE, input, output, count);
  o.reduction = reduction;
  return start(group, o, dtype, task);
}

ps_status ps_group_broadcast(ps_group *group, void *data, int64_t count, ps_dtype dtype, int root,
                             ps_task **task) {
  operation o = collective(OPERATION_BROADCAST, NULL, data, count);
  o.peer = root;
  return start(group, o, dtype, task);
}

ps_status ps_group_all_gather(ps_group *group, const void *input, void *output, int64_t count, ps_dtype dtype,
                              ps_task **task) {
  return start(group, collective(OPERATION_ALL_GATHER, input, output, count), dtype, task);
}

ps_status ps_group_reduce_scatter(ps_group *group, const void *input, void *output, int64_t count,
                                  ps_dtype dtype, ps_reduction reduction, ps_task **task) {
  operation o = collective(OPERATION_REDUCE_SCATTER, input, output, count);
  o.reduction = reduction;
  return start(group, o, dtype, task);
}

ps_status ps_group_all_to_all(ps_group *group, const void *input, void *output, int64_t count, ps_dtype dtype,
                              ps_task **task) {
  return start(group, collective(OPERATION_ALL_TO_ALL, input, output, count), dtype, task);
}

ps_status ps_group_all_to_all_uneven(ps_group *group, const void *input, const int64_t *input_counts,
                                     void *output, const int64_t *output_counts, ps_dtype dtype,
                                     ps_task **task) {
  operation o = collective(OPERATION_ALL_TO_ALL, input, output, 0);
  o.input_counts = input_counts;
  o.output_counts = output_counts;
  if (input_counts && output_counts) return start(group, o, dtype, task);
  notify(group->member->context, PS_ERROR, (location){0}, "an uneven all-to-all needs both lists of counts");
  if (task) *task = NULL;
  return PS_ERROR_USAGE;
}

ps_status ps_group_barrier(ps_group *group, ps_task **task) {
  return start(group, collective(OPERATION_BARRIER, NULL, NULL, 0), PS_U8, task);
}
