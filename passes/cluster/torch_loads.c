/* Activations have 2 bytes. The factors before sizes count the bytes that a kernel reads and writes, or
 * keeps. */
#include "passes/cluster/torch_loads.h"

#include <math.h>

enum {
  OPTIMIZER_BYTES = 46,   /* for a parameter: its norm, the clipping, Adam, and the 16-bit copy */
  LAUNCHES_PER_JOB = 10,  /* for its messages, which the host waits for with no kernel queued */
  LAUNCHES_PER_STEP = 100 /* outside the passes: the batch, the loss's report, the optimizer */
};

typedef struct pass {
  double device, talk, launches;
} pass;

/* Some kernels of one micro-batch, forward and backward. */
typedef struct block {
  pass forward, backward;
  double weight_gradients; /* their share of backward's time */
  double saved, scratch;
  double parameters, expert_parameters;
} block;

typedef struct shapes {
  const workload *w;
  const model_config *c;
  const hardware *h;
  const cluster_layout *l;
  const torch_habits *habits;
  double tokens, hidden;
  double stream; /* elements of the residual stream on one GPU */
} shapes;

static void launch(pass *p, double time) {
  p->device += time;
  p->launches++;
}

static void add_pass(pass *sum, pass p, double share) {
  *sum =
      (pass){sum->device + share * p.device, sum->talk + share * p.talk, sum->launches + share * p.launches};
}

static void add_map(const shapes *s, block *b, double forward_bytes, double backward_bytes, double saved) {
  launch(&b->forward, memory_time(s->h, forward_bytes));
  launch(&b->backward, memory_time(s->h, backward_bytes));
  b->saved += saved;
}

static void add_product(const shapes *s, block *b, product_shape p, double *parameters) {
  product_costs costs = time_layer_product(s->h, p);
  launch(&b->forward, costs.forward);
  launch(&b->backward, costs.input_gradient);
  launch(&b->backward, costs.weight_gradient);
  b->weight_gradients += costs.weight_gradient;
  *parameters += p.batch * p.columns * p.depth;
}

static void add_linear(const shapes *s, block *b, double in, double out, bool has_bias) {
  add_product(s, b, (product_shape){1, s->tokens, out, in}, &b->parameters);
  if (has_bias) launch(&b->backward, memory_time(s->h, 2 * s->tokens * out));
}

/* With the saved input of the product after it. */
static void add_norm(const shapes *s, block *b) {
  double result = s->habits->keeps_gathered_inputs ? s->tokens * s->hidden : s->stream;
  add_map(s, b, 4 * s->stream, 10 * s->stream, 2 * s->stream + 2 * result);
}

static void add_residual(const shapes *s, block *b) {
  bool drops = s->c->residual_dropout > 0;
  add_map(s, b, (drops ? 7 : 6) * s->stream, (drops ? 11 : 6) * s->stream, drops ? s->stream : 0);
}

static double exposed(const shapes *s, double traffic, double work_beside) {
  return traffic - s->h->overlap * fmin(traffic, work_beside);
}

/* Each collective moves `bytes`, and is half an all-reduce. An all-reduce in forward has nothing to hide
 * behind. */
static void add_tensor_traffic(const shapes *s, block *b, double bytes, int forward, int backward) {
  if (s->l->tp == 1) return;
  bool in_halves = s->l->sequence_parallel, hides = s->habits->hides_tensor_traffic;
  double half = gather_time(s->h, (gpu_group){s->l->tp, 1}, bytes);
  b->forward.talk += exposed(s, forward * half, hides && in_halves ? b->forward.device : 0);
  b->backward.talk += exposed(s, backward * half, hides ? b->backward.device : 0);
  b->forward.launches += in_halves ? forward : forward / 2.0;
  b->backward.launches += in_halves ? backward : backward / 2.0;
}

static double tensor_share(const shapes *s, int64_t size) { return ceil((double)size / s->l->tp); }
static double query_width(const shapes *s) { return tensor_share(s, s->c->heads) * (double)s->c->head_size; }

static double key_width(const shapes *s) {
  return tensor_share(s, s->c->key_heads) * (double)s->c->head_size;
}

/* From queries, keys and values to their mix: what selective recomputation runs again. */
static block attention_core(const shapes *s) {
  block b = {0};
  double length = s->w->sequence, depth = (double)s->c->head_size, queries = s->tokens * query_width(s);
  if (s->l->attention == ATTENTION_FLASH) {
    double keys = keys_in_sight(s->w), flops = 4 * queries * keys;
    launch(&b.forward, attention_time(s->h, flops, 2 * keys));
    launch(&b.backward, attention_time(s->h, 2.5 * flops, 2 * keys));
    b.saved = 4 * queries / depth;
    return b;
  }
  double heads = queries / length / depth, scores = heads * length * length;
  double wide = product_time(s->h, (product_shape){heads, length, length, depth});
  double deep = product_time(s->h, (product_shape){heads, length, depth, length});
  b.forward = (pass){.device = wide + deep, .launches = 2};
  b.backward = (pass){.device = wide + 3 * deep, .launches = 4};
  add_map(s, &b, 4 * scores, 6 * scores, 2 * scores); /* mask and softmax */
  if (s->c->attention_dropout > 0) add_map(s, &b, 5 * scores, 5 * scores, 3 * scores);
  b.scratch = 4 * scores;
  return b;
}

static block attention_rest(const shapes *s) {
  block b = {0};
  double queries = s->tokens * query_width(s), keys = s->tokens * key_width(s), all = queries + 2 * keys;
  add_norm(s, &b);
  add_linear(s, &b, s->hidden, all / s->tokens, s->c->has_qkv_bias);
  if (s->c->has_head_norms) add_map(s, &b, 4 * (queries + keys), 10 * (queries + keys), 2 * (queries + keys));
  if (!s->c->learns_positions) add_map(s, &b, 4 * (queries + keys), 4 * (queries + keys), 0);
  add_map(s, &b, 4 * queries, 4 * (all + queries), 2 * (all + queries)); /* heads apart, and together */
  add_linear(s, &b, query_width(s), s->hidden, s->c->has_output_bias);
  add_tensor_traffic(s, &b, 2 * s->tokens * s->hidden, 2, 2);
  add_residual(s, &b);
  return b;
}

static void add_activation(const shapes *s, block *b, double size) {
  double inputs = s->c->is_gated ? 2 : 1;
  add_map(s, b, (2 * inputs + 2) * size, (4 * inputs + 2) * size, (2 * inputs + 2) * size);
  b->scratch = (2 * inputs + 2) * size;
}

/* The experts are taken to get equal shares of the tokens. */
static void add_experts(const shapes *s, block *b, double inner) {
  double choices = (double)s->c->experts_per_token, experts = (double)s->c->experts / s->l->ep;
  double rows = s->tokens * choices, sent = s->stream * choices, spread = rows * s->hidden;
  add_linear(s, b, s->hidden, (double)s->c->experts, false);
  add_map(s, b, 4 * (sent + spread), 4 * (sent + spread), 2 * spread); /* sorted by expert */
  add_product(s, b, (product_shape){experts, rows / experts, 2 * inner, s->hidden}, &b->expert_parameters);
  add_activation(s, b, rows * inner);
  add_product(s, b, (product_shape){experts, rows / experts, s->hidden, inner}, &b->expert_parameters);
  add_map(s, b, 4 * (sent + spread), 4 * (sent + spread), 2 * sent); /* and back */
  add_tensor_traffic(s, b, 2 * spread, 2, 2);
  pass exchange = {.talk = exchange_time(s->h, (gpu_group){s->l->ep, s->l->tp}, 2 * sent), .launches = 1};
  add_pass(&b->forward, exchange, 2);
  add_pass(&b->backward, exchange, 2);
}

static block mlp(const shapes *s) {
  block b = {0};
  double inner = tensor_share(s, s->c->intermediate);
  add_norm(s, &b);
  if (s->c->experts) {
    add_experts(s, &b, inner);
  } else {
    add_linear(s, &b, s->hidden, (s->c->is_gated ? 2 : 1) * inner, s->c->has_mlp_bias);
    add_activation(s, &b, s->tokens * inner);
    add_linear(s, &b, inner, s->hidden, s->c->has_mlp_bias);
    add_tensor_traffic(s, &b, 2 * s->tokens * s->hidden, 2, 2);
  }
  add_residual(s, &b);
  return b;
}

static block join(block sum, block b) {
  add_pass(&sum.forward, b.forward, 1);
  add_pass(&sum.backward, b.backward, 1);
  sum.weight_gradients += b.weight_gradients;
  sum.saved += b.saved;
  sum.scratch = fmax(sum.scratch, b.scratch);
  sum.parameters += b.parameters;
  sum.expert_parameters += b.expert_parameters;
  return sum;
}

/* The host launches ahead of the GPU, so the slower sets the pace. */
static double pass_time(const shapes *s, pass p) {
  return fmax(p.device + p.talk, p.launches * s->h->launch_microseconds);
}

/* Gradients are summed in f32, and weights gathered in 16 bits. */
static void add_state(const shapes *s, part_load *part, double parameters, gpu_group replicas) {
  const torch_habits *habits = s->habits;
  bool is_sharded = habits->divided.optimizer > 0;
  double own = parameters / replicas.ranks;
  if (parameters == 0) return;
  part->weights += habits->whole.weights * parameters + habits->divided.weights * own;
  part->gradients += habits->whole.gradients * parameters + habits->divided.gradients * own;
  part->optimizer += habits->whole.optimizer * parameters + habits->divided.optimizer * own;
  part->opt += memory_time(s->h, OPTIMIZER_BYTES * (is_sharded ? own : parameters) + 4 * parameters);
  double reduce = (is_sharded ? 1 : 2) * gather_time(s->h, replicas, 4 * parameters);
  double gather = is_sharded ? gather_time(s->h, replicas, 2 * parameters) : 0;
  double backward = part->backward_b + part->backward_w;
  if (!habits->gathers_each_pass) {
    part->reduce_grad += s->h->overlap * reduce;
    part->gather += (1 - s->h->overlap) * reduce + exposed(s, gather, part->forward);
    return;
  }
  /* Sharded weights are always fetched a layer ahead. */
  double late = fmax(0, gather - part->forward), later = fmax(0, gather + reduce - backward);
  part->forward += late;
  part->backward_b += later;
  part->talk += late + later;
  part->working += 2 * 6 * parameters;
}

static void add_states(const shapes *s, part_load *part, const block *b) {
  const cluster_layout *l = s->l;
  add_state(s, part, b->parameters, (gpu_group){l->dp, l->tp});
  add_state(s, part, b->expert_parameters, (gpu_group){l->dp / l->ep, l->tp * l->ep});
}

/* Backward starts with `again`, which remakes all of what the block saves but `kept`. */
static part_load load_of(const shapes *s, const block *b, pass again, double kept) {
  pass backward = b->backward;
  add_pass(&backward, again, 1);
  double both = pass_time(s, backward);
  part_load part = {.forward = pass_time(s, b->forward),
                    .backward_b = both - b->weight_gradients,
                    .backward_w = b->weight_gradients,
                    .talk = b->forward.talk + b->backward.talk,
                    .again = both - pass_time(s, b->backward),
                    .saved = kept,
                    .held = kept,
                    .working = b->saved - kept + b->scratch};
  add_states(s, &part, b);
  return part;
}

static part_load layer_load(const shapes *s) {
  block core = attention_core(s), layer = join(join(attention_rest(s), core), mlp(s));
  if (s->l->sequence_parallel && !s->habits->keeps_gathered_inputs)
    add_tensor_traffic(s, &layer, 2 * s->tokens * s->hidden, 0, 2);
  if (s->l->recompute == RECOMPUTE_NONE) return load_of(s, &layer, (pass){0}, layer.saved);
  if (s->l->recompute == RECOMPUTE_FULL) return load_of(s, &layer, layer.forward, 2 * s->stream);
  if (!s->habits->remakes_half) return load_of(s, &layer, core.forward, layer.saved - core.saved);
  pass half = {0};
  add_pass(&half, layer.forward, 0.5);
  add_pass(&half, core.forward, -0.5);
  return load_of(s, &layer, half, (layer.saved - core.saved) / 2);
}

static part_load embedding_load(const shapes *s) {
  double table = tensor_share(s, s->c->vocabulary) * s->hidden, rows = s->tokens * s->hidden;
  block b = {.parameters = table + (s->c->learns_positions ? (double)s->c->positions * s->hidden : 0)};
  add_map(s, &b, 4 * rows, 4 * rows + 12 * table, 0); /* its gradient is dense, and then added to the sum */
  add_tensor_traffic(s, &b, 2 * rows, s->l->sequence_parallel ? 1 : 2, s->l->sequence_parallel);
  add_residual(s, &b);
  b.scratch = 2 * table;
  return load_of(s, &b, (pass){0}, b.saved);
}

static part_load head_load(const shapes *s) {
  block b = {0};
  double classes = tensor_share(s, s->c->vocabulary), logits = s->tokens * classes;
  add_norm(s, &b);
  add_linear(s, &b, s->hidden, classes, false);
  add_tensor_traffic(s, &b, 2 * s->tokens * s->hidden, s->l->sequence_parallel, 2);
  double moved = s->habits->bytes_per_logit * logits;
  add_map(s, &b, 0.7 * moved, 0.3 * moved, 4 * logits);
  b.scratch = 2 * logits;
  if (s->c->is_tied) b.parameters = 0;
  return load_of(s, &b, (pass){0}, b.saved);
}

model_loads find_torch_loads(const workload *w, const cluster_layout *l, const torch_habits *habits) {
  double tokens = (double)l->micro_batch_size * w->sequence, hidden = (double)w->config->hidden;
  const hardware *h = w->hardware;
  shapes s = {w,      w->config, h,      l,
              habits, tokens,    hidden, tokens * hidden / (l->sequence_parallel ? l->tp : 1)};
  model_loads loads = {.embedding = embedding_load(&s),
                       .layer = layer_load(&s),
                       .head = head_load(&s),
                       .message = 2 * s.stream,
                       .step = LAUNCHES_PER_STEP * h->launch_microseconds,
                       .job = LAUNCHES_PER_JOB * h->launch_microseconds,
                       .fragmentation = h->fragmentation,
                       .clips = true};
  /* Each of a stage's GPUs sends its own slice. */
  link_costs link = pipeline_link(h, w->gpus);
  loads.transfer = link.latency + 2 * tokens * hidden / l->tp / link.bytes_per_microsecond;
  if (!l->sequence_parallel) loads.transfer += gather_time(h, (gpu_group){l->tp, 1}, loads.message);
  if (w->config->is_tied) {
    block table = {.parameters = tensor_share(&s, w->config->vocabulary) * hidden};
    add_states(&s, &loads.tied_copy, &table);
    loads.tie.gather = link.latency + 4 * table.parameters / link.bytes_per_microsecond;
  }
  return loads;
}
