#include <math.h>

#include "ir/ops/geometry.h"
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/embedding.h"
#include "runtime/cuda/kernels/rows.h"
#include "runtime/cuda/ops.h"

static int64_t width_of(const type *t) { return t->dims[t->rank - 1]; }
static int64_t row_count(const type *t) { return type_extent(t, 0, t->rank - 1); }

void build_softmax(op_builder *b) {
  const type *y = output_type(b);
  int axis = op_axis(b->o, y);
  softmax_settings softmax = {.width = y->dims[axis], .stride = type_extent(y, axis + 1, y->rank)};
  softmax.rows = type_extent(y, 0, axis) * softmax.stride;
  grid shape = softmax.stride == 1 ? block_each(softmax.rows, softmax.width) : thread_each(softmax.rows);
  if (b->o->kind == OP_SOFTMAX)
    ADD_KERNEL(b, softmax_kernel, shape, softmax);
  else
    ADD_KERNEL(b, softmax_grad_kernel, shape, softmax);
}

static norm_settings norm_of(const op_builder *b, op_kind centered) {
  const type *x = operand_type(b, 0);
  return (norm_settings){row_count(x), width_of(x), (float)op_float(b->o, "eps"), b->o->kind == centered};
}

void build_norm(op_builder *b) {
  norm_settings norm = norm_of(b, OP_LAYER_NORM);
  ADD_KERNEL(b, norm_kernel, block_each(norm.rows, norm.width / 2), norm);
}

void build_norm_grad(op_builder *b) {
  norm_settings norm = norm_of(b, OP_LAYER_NORM_GRAD);
  ADD_KERNEL(b, norm_grad_kernel, block_each(norm.rows, norm.width / 2), norm);
}

void build_norm_grad_weight(op_builder *b) {
  norm_settings norm = norm_of(b, OP_LAYER_NORM_GRAD_WEIGHT);
  int64_t moments_bytes = norm.rows * (int64_t)sizeof(row_moments);
  reserve_workspace(b, moments_bytes);
  ADD_KERNEL(b, moments_kernel, block_each(norm.rows, norm.width / 2), norm)->bytes = operand_bytes(b, 1);
  add_normalized_sum(b, moments_bytes);
}

static embedding_settings embedding_of(op_builder *b, const type *table) {
  const type *ids = operand_type(b, 1);
  table_geometry held = table_geometry_of(b->o, table);
  return (embedding_settings){.lookups = type_count(ids),
                              .rows = table->dims[0],
                              .width = table->dims[1],
                              .first = held.first,
                              .limit = held.limit,
                              .ids = ids->dtype,
                              .check = add_index_check(b, 1, "id", "table's rows", held.limit)};
}

void build_embedding(op_builder *b) {
  embedding_settings lookup = embedding_of(b, operand_type(b, 0));
  ADD_KERNEL(b, embedding_kernel, block_each(lookup.lookups, lookup.width), lookup)->bytes =
      (double)(lookup.lookups * lookup.width) * dtype_size(operand_type(b, 0)->dtype) + operand_bytes(b, 2);
}

void build_embedding_grad(op_builder *b) {
  enum { MAX_OWNERS = 512 }; /* each reads all the ids */
  embedding_settings lookup = embedding_of(b, output_type(b));
  lookup.owners = 1;
  while (lookup.owners < MAX_OWNERS && lookup.owners < lookup.rows && 4 * lookup.owners < lookup.lookups)
    lookup.owners *= 2;
  add_fill(b, 0);
  int64_t strips = (lookup.width + EMBEDDING_STRIP - 1) / EMBEDDING_STRIP;
  ADD_KERNEL(b, embedding_grad_kernel, ((grid){strips * lookup.owners, WARP}), lookup)->bytes =
      operand_bytes(b, 0) + 2.0 * (double)(lookup.lookups * lookup.width) * sizeof(float);
}

static void choose_stream(void *settings, const void *rule, const kernel_call *call) {
  (void)rule;
  attention_shape *s = settings;
  s->stream = random_stream_of(call->seed, call->step, call->micro_batch, s->stream.name);
}

static grid tile_each(int64_t heads, int64_t rows, int64_t columns) {
  int64_t down = (rows + ATTENTION_TILE - 1) / ATTENTION_TILE,
          across = (columns + ATTENTION_TILE - 1) / ATTENTION_TILE;
  return (grid){heads * down * across, ATTENTION_THREADS};
}

/* In the tiles that its window reaches; a mask may spare more. */
static double scores_computed(const attention_shape *s) {
  int64_t tiles = 0;
  for (int64_t query = 0; query < s->queries; query += ATTENTION_TILE) {
    int64_t first = query > s->behind ? query - s->behind : 0, end = query + ATTENTION_TILE + s->ahead;
    tiles += ((end < s->keys ? end : s->keys) + ATTENTION_TILE - 1) / ATTENTION_TILE - first / ATTENTION_TILE;
  }
  return (double)(tiles * s->batch * s->heads) * ATTENTION_TILE * ATTENTION_TILE;
}

/* The kernel makes `products` of the size of queries by keys, and moves `tensors` of the queries' size. */
static void finish_attention(const op_builder *b, cuda_launch *launch, double products, int tensors) {
  const attention_shape *s = launch->settings;
  launch->adjust = choose_stream;
  launch->flops = 2 * scores_computed(s) * (double)s->depth * products;
  launch->bytes = tensors * operand_bytes(b, 0);
}

/* Each tile of a result's columns makes the scores again. */
static double column_tiles(const attention_shape *s) { return ceil((double)s->depth / ATTENTION_TILE); }

void build_attention(op_builder *b) {
  attention_shape s = describe_attention(b->m, b->o);
  finish_attention(b, ADD_KERNEL(b, attention_kernel, tile_each(s.batch * s.heads, s.queries, s.depth), s),
                   1 + column_tiles(&s), 4);
}

void build_attention_grad(op_builder *b) {
  attention_shape s = describe_attention(b->m, b->o);
  grid by_query = tile_each(s.batch * s.heads, s.queries, 1),
       by_key = tile_each(s.batch * s.key_heads, s.keys, s.depth);
  reserve_workspace(b, s.batch * s.heads * s.queries * (int64_t)sizeof(query_summary));
  finish_attention(b, ADD_KERNEL(b, attention_summary_kernel, by_query, s), 2, 4);
  if (b->o->kind == OP_ATTENTION_GRAD_BIAS) {
    add_fill(b, 0);
    finish_attention(b, ADD_KERNEL(b, attention_bias_grad_kernel, by_query, s), 2, 4);
    return;
  }
  finish_attention(
      b, ADD_KERNEL(b, attention_query_grad_kernel, tile_each(s.batch * s.heads, s.queries, s.depth), s),
      1 + 2 * column_tiles(&s), 5);
  finish_attention(b, ADD_KERNEL(b, attention_key_value_grad_kernel, by_key, s), 2 + 2 * column_tiles(&s), 6);
}

/* The logits are the argument at `first`, and the labels the next. */
static loss_settings loss_of(op_builder *b, int first) {
  const type *logits = operand_type(b, first);
  bool by_terms = op_attr(b->o, "size");
  int64_t size = by_terms ? op_int(b->o, "size") : width_of(logits);
  return (loss_settings){.rows = row_count(logits),
                         .size = size,
                         .by_terms = by_terms,
                         .classes = width_of(logits),
                         .ignore_index = op_int(b->o, "ignore_index"),
                         .labels = operand_type(b, first + 1)->dtype,
                         .check = add_index_check(b, first + 1, "label", "classes", size)};
}

void build_cross_entropy(op_builder *b) {
  loss_settings loss = loss_of(b, 0);
  loss.count = output_type(b)->dtype;
  reserve_workspace(b, loss.rows * (int64_t)sizeof(float));
  ADD_KERNEL(b, row_losses_kernel, block_each(loss.rows, loss.classes), loss);
  ADD_KERNEL(b, total_loss_kernel, block_each(1, loss.rows), loss)->bytes = 2 * operand_bytes(b, 1);
}

void build_class_terms(op_builder *b) {
  loss_settings loss = loss_of(b, 0);
  ADD_KERNEL(b, row_losses_kernel, block_each(loss.rows, loss.classes), loss);
}

void build_loss_grad(op_builder *b) {
  loss_settings loss = loss_of(b, 1);
  ADD_KERNEL(b, loss_grad_kernel, block_each(loss.rows, loss.classes), loss);
}
