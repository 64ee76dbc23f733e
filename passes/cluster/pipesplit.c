/* Our own runtime. Its loads are those that `split` finds, in the model's program cut down to two layers. */
#include <math.h>

#include "grammar/models/model_program.h"
#include "ir/mesh_ops.h"
#include "ir/ops/losses.h"
#include "passes/cluster/own_plans.h"
#include "passes/costs/op_loads.h"
#include "passes/driver/compile.h"
#include "passes/mesh/replicas.h"
#include "passes/planner/layers.h"

enum { PART_EMBEDDING, PART_FIRST_LAYER, PART_LAYER, PART_HEAD, PART_COUNT };

/* Backward holds about so many values as large as a part's largest: what it remakes, and some gradients. */
static const double WORKING_VALUES = 4;

static const char *objection(const workload *w, const cluster_layout *l, layout_key key) {
  if (key == KEY_TP && w->config->key_heads % l->tp) return "tp must divide the key heads";
  if (key == KEY_ATTENTION && l->attention == ATTENTION_PLAIN) return "pipesplit's attention is fused";
  if (key == KEY_ZERO && l->zero > 1) return "pipesplit divides only the optimizer's state, which is zero=1";
  return NULL;
}

static double largest_result(const module *m, const op *o) {
  if (!o->result_count || (o->traits & TRAIT_MADE_AT_USE)) return 0;
  if (o->kind != OP_HEAD_TERMS) return (double)type_bytes(result_type(m, o, 0));
  int64_t rows = type_count(arg_type(m, o, 2)), classes = arg_type(m, o, 1)->dims[0];
  return (double)rows * (double)classes / count_head_chunks(rows, classes);
}

/* Each use of a parameter has a gradient's sum, and the first has AdamW's two moments. */
static void add_parameters(part_load *part, const module *m, const op *o, const ps_layout *layout,
                           bool *seen) {
  for (int k = 0; k < o->arg_count; k++) {
    int v = op_args(m, o)[k];
    if (value_op(m, v)->kind != OP_PARAM) continue;
    double bytes = (double)type_bytes(value_type(m, v));
    double moments =
        seen[v]
            ? 0
            : 2 * bytes / (updates_in_parts(m, v, layout) ? replicas_of(value_op(m, v), layout).ranks : 1);
    seen[v] = true;
    part->gradients += bytes;
    part->optimizer += moments;
    part->weights -= bytes + moments;
  }
}

static void add_op(part_load *part, const op_loads *loads, int i, bool recomputes) {
  const op *o = &loads->m->ops[i];
  const op_costs *time = &loads->times[i];
  double again = recomputes && o->kind != OP_HEAD_TERMS ? time->forward : 0;
  part_load load = {.forward = time->forward,
                    .backward_b = time->backward_b + again,
                    .backward_w = time->backward_w,
                    .talk = o->kind == OP_REDISTRIBUTE ? time->forward + time->backward_b : 0,
                    .again = again,
                    .reduce_grad = time->reduce_grad,
                    .gather = time->gather,
                    .opt = time->opt - time->gather,
                    .weights = loads->memory[i].fixed, /* add_parameters takes out what is not */
                    .saved = loads->memory[i].saved,
                    .held = loads->memory[i].held,
                    .working = WORKING_VALUES * largest_result(loads->m, o)};
  add_part(part, &load, 1);
}

static const module *short_program(arena *a, const workload *w, const ps_layout *layout) {
  model_config config = *w->config;
  const int64_t windows[] = {config.windows[0], config.windows[0]};
  config.layers = 2;
  config.windows = windows;
  return prepare_program(a, program_of_config(a, &config, layout), layout);
}

static model_loads find_own_loads(arena *a, const workload *w, const cluster_layout *l) {
  ps_layout given = own_layout(w, l);
  given.chunks = 1;
  const ps_layout layout = layout_read(a, &given);
  const module *m = short_program(a, w, &layout);
  op_loads ops = find_loads_on(a, m, NULL, &layout, w->hardware);
  add_memory_loads(a, &ops, &layout);
  const bool *starts = find_layer_starts(a, m);
  bool *seen = arena_alloc(a, (size_t)m->value_count, sizeof *seen);
  part_load parts[PART_COUNT] = {0};
  model_loads loads = {.frees_by_job = true, .recomputes_stages = layout.recompute};
  for (int i = 0, part = 0; i < m->op_count; i++) {
    if (starts[i] && ++part == PART_LAYER)
      loads.message = ops.crossing[i], loads.transfer = cut_time(&ops, i);
    add_op(&parts[part], &ops, i, layout.recompute);
    add_parameters(&parts[part], m, &m->ops[i], &layout, seen);
  }
  loads.embedding = parts[PART_EMBEDDING];
  loads.layer = parts[PART_LAYER];
  loads.head = parts[PART_HEAD];
  if (w->config->is_tied) { /* its gradient goes to the first stage, and the new weights come back */
    loads.tied_copy.weights = 4 * ceil((double)w->config->vocabulary / l->tp) * (double)w->config->hidden;
    loads.tie.gather = 2 * (ops.link.latency + loads.tied_copy.weights / ops.link.bytes_per_microsecond);
  }
  return loads;
}

static void write_shell_word(writer *out, const char *word) {
  if (!word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-")]) {
    write_text(out, word);
    return;
  }
  write_text(out, "'");
  for (; *word; word++) *word == '\'' ? write_text(out, "'\\''") : write_bytes(out, word, 1);
  write_text(out, "'");
}

static void write_flags(writer *out, const workload *w, const cluster_layout *l, const int *layers) {
  write_format(out, "--pp %d --tp %d --dp %d", l->pp, l->tp, l->dp);
  if (w->config->experts) write_format(out, " --ep %d", l->ep);
  write_format(out, " --micro-batches %d --micro-batch-size %d --sequence %d --schedule %s --chunks %d",
               micro_batches_of(w, l), l->micro_batch_size, w->sequence, schedule_of(l)->name, l->chunks);
  const char *counts = spell_layers(out->arena, l, layers);
  if (counts) write_format(out, " --layers %s", counts);
  write_text(out, " --precision bf16");
  if (l->zero) write_text(out, " --shard-optimizer");
  if (l->sequence_parallel) write_text(out, " --sequence-parallel");
  if (l->recompute)
    write_text(out, l->recompute == RECOMPUTE_FULL ? " --recompute" : " --selective-recompute");
  if (w->hardware_given[0] == '{') return;
  write_text(out, " --hardware ");
  write_shell_word(out, w->hardware_given);
  if (w->network_given > 0) write_format(out, " --network %g", w->network_given);
}

static const char *const schedules[] = {"1f1b", "interleaved", "zbh1", "zbh2", "zbv", "dualpipev", NULL};
const trainer trainer_pipesplit = {"pipesplit", schedules, 1, objection, find_own_loads, write_flags};
