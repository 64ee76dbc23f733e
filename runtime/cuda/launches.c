#include "runtime/cuda/launches.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/cuda/kernels/movement.h"

typedef struct launch_list {
  cuda_launch *first;
  const char *name;
  int operand_count;
  unsigned halves;
  bool may_accumulate;
} launch_list;

static bool run_launches(const void *settings, const kernel_call *call) {
  const launch_list *list = settings;
  const cuda_device *d = (cuda_device *)call->device;
  for (const cuda_launch *launch = list->first; launch; launch = launch->next) {
    kernel_buffers buffers = {.workspace = d->scratch,
                              .table = launch->table,
                              .fault = d->fault,
                              .halves = launch->workspace_halves,
                              .accumulate = list->may_accumulate && call->accumulate};
    if (buffers.accumulate && launch->only_overwrites) continue;
    for (int i = 0; i < MAX_BUFFERS; i++) {
      int operand = launch->operands[i];
      if (operand >= list->operand_count) continue;
      buffers.data[i] =
          operand == IN_WORKSPACE ? (char *)d->scratch + launch->places[i] : call->data[operand];
      if (operand >= 0 && operand < MAX_BUFFERS) buffers.halves |= (list->halves >> operand & 1) << i;
    }
    if (launch->adjust) launch->adjust(launch->settings, launch->rule, call);
    bool is_timed = d->ledger && launch->bytes > 0;
    if (is_timed) ledger_begin(d->ledger);
    const char *problem = launch->issue(d, launch, &buffers);
    if (is_timed)
      ledger_end(d->ledger, launch->line, launch->bytes + (buffers.accumulate ? launch->bytes_to_add_to : 0),
                 launch->flops);
    if (!problem) continue;
    snprintf(call->device->failure, sizeof call->device->failure, "CUDA failed to launch %s: %s", list->name,
             problem);
    return false;
  }
  return true;
}

kernel build_launches(cuda_device *d, const module *m, const op *o, void (*build)(op_builder *b)) {
  launch_list *list = arena_alloc(d->base.arena, 1, sizeof *list);
  list->name = op_info_of(o->kind)->name;
  list->operand_count = o->arg_count + o->result_count;
  list->halves = find_halves(m, o);
  list->may_accumulate = o->traits & TRAIT_ACCUMULATES;
  build(&(op_builder){.device = d, .arena = d->base.arena, .m = m, .o = o, .end = &list->first});
  return (kernel){run_launches, list};
}

const type *operand_type(const op_builder *b, int i) {
  return i < b->o->arg_count ? arg_type(b->m, b->o, i) : result_type(b->m, b->o, i - b->o->arg_count);
}

static int last_operand(const op_builder *b) { return b->o->arg_count + b->o->result_count - 1; }
const type *output_type(const op_builder *b) { return operand_type(b, last_operand(b)); }

grid thread_each(int64_t count) {
  if (count < BLOCK) return (grid){count > 0, (int)(count + WARP - 1) / WARP * WARP};
  return (grid){(count + BLOCK - 1) / BLOCK, BLOCK};
}

grid block_each(int64_t count, int64_t width) {
  int threads = WARP;
  while (threads < BLOCK && 4 * threads < width) threads *= 2;
  return (grid){count, threads};
}

cuda_launch *add_launch(op_builder *b, const char *name, const void *settings, size_t size) {
  cuda_launch *launch = arena_alloc(b->arena, 1, sizeof *launch);
  launch->settings = arena_copy(b->arena, settings, 1, size);
  for (int i = 0; i < MAX_BUFFERS; i++) launch->operands[i] = i;
  for (int i = 0; i <= last_operand(b); i++) launch->bytes += operand_bytes(b, i);
  launch->line = arena_copy(b->arena, &(ledger_line){.op = op_info_of(b->o->kind)->name, .kernel = name}, 1,
                            sizeof(ledger_line));
  *b->end = launch;
  b->end = &launch->next;
  return launch;
}

static const char *issue_kernel(const cuda_device *d, const cuda_launch *launch, kernel_buffers *buffers) {
  if (launch->blocks == 0) return NULL;
  void *arguments[] = {buffers, launch->settings};
  cudaError_t error = cudaLaunchKernel(launch->function, (dim3){launch->blocks, 1, 1},
                                       (dim3){launch->threads, 1, 1}, arguments, 0, d->base.stream);
  return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

cuda_launch *add_kernel(op_builder *b, const char *name, void (*function)(void), grid shape,
                        const void *settings, size_t size) {
  cuda_launch *launch = add_launch(b, name, settings, size);
  launch->issue = issue_kernel;
  launch->function = (const void *)function;
  launch->blocks = (unsigned)(shape.blocks < b->device->most_blocks ? shape.blocks : b->device->most_blocks);
  launch->threads = (unsigned)shape.threads;
  load_kernel(b->arena->context, launch->function);
  return launch;
}

void reserve_workspace(op_builder *b, int64_t bytes) {
  if (bytes > b->device->scratch_bytes) b->device->scratch_bytes = bytes;
}

void place_in_workspace(cuda_launch *launch, int buffer, int64_t place, dtype element) {
  launch->operands[buffer] = IN_WORKSPACE;
  launch->places[buffer] = place;
  launch->workspace_halves |= (unsigned)(element == DTYPE_BF16) << buffer;
}

cuda_launch *first_launch(kernel built) { return ((const launch_list *)built.settings)->first; }

int add_index_check(op_builder *b, int arg, const char *noun, const char *things, int64_t limit) {
  cuda_device *d = b->device;
  d->checks = arena_grow(b->arena, d->checks, (size_t)d->check_count, sizeof *d->checks);
  d->checks[d->check_count++] = (index_check){
      arena_format(b->arena, "%s: %%%s holds the %s", op_info_of(b->o->kind)->name,
                   b->m->values[op_args(b->m, b->o)[arg]].name, noun),
      arena_format(b->arena, ", which is out of range: the %s are 0 to %" PRId64, things, limit - 1)};
  return d->check_count;
}

void walk_add_axis(walk *w, int64_t length, int64_t first_stride, int64_t second_stride) {
  if (length == 1) return;
  int last = w->rank - 1;
  bool merges = w->dims[last] == 1 || (w->strides[0][last] == length * first_stride &&
                                       w->strides[1][last] == length * second_stride);
  if (!merges) w->dims[last = w->rank++] = 1;
  w->dims[last] *= length;
  w->strides[0][last] = first_stride;
  w->strides[1][last] = second_stride;
  w->count *= length;
}

int64_t broadcast_stride(const type *x, const type *whole, int axis) {
  int own = axis - (whole->rank - x->rank);
  return own < 0 || x->dims[own] == 1 ? 0 : type_extent(x, own + 1, x->rank);
}

walk broadcast_walk(const type *first, const type *second, const type *whole) {
  walk w = WALK_START;
  for (int axis = 0; axis < whole->rank; axis++)
    walk_add_axis(&w, whole->dims[axis], broadcast_stride(first, whole, axis),
                  broadcast_stride(second, whole, axis));
  return w;
}

cuda_launch *add_fill(op_builder *b, uint64_t bits) {
  const type *y = output_type(b);
  fill_settings fill = {.size = dtype_size(y->dtype), .count = type_count(y), .bits = bits};
  cuda_launch *launch = ADD_KERNEL(b, fill_kernel, thread_each(fill.count), fill);
  launch->operands[0] = last_operand(b);
  launch->bytes = operand_bytes(b, last_operand(b));
  launch->only_overwrites = true;
  return launch;
}
