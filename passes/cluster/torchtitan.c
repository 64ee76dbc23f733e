/* torchtitan, with FSDP2's mixed precision and compiled layers and loss. */
#include "passes/cluster/torch_loads.h"

/* NULL where torch has no such schedule. */
static const char *torch_name(const cluster_layout *l) {
  static const char *const names[][2] = {{"1f1b", "1F1B"},         {"interleaved", "Interleaved1F1B"},
                                         {"fthenb", "GPipe"},      {"looped-bfs", "LoopedBFS"},
                                         {"zbv", "ZBVZeroBubble"}, {"dualpipev", "DualPipeV"}};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (strcmp(names[i][0], schedule_of(l)->name) == 0) return names[i][1];
  return NULL;
}

static const char *objection(const workload *w, const cluster_layout *l, layout_key key) {
  if (key == KEY_TP && w->config->key_heads % l->tp) return "tp must divide the key heads";
  if (key == KEY_PP && l->pp > 1 && w->config->is_tied) return "torchtitan ties no weights across stages";
  if (key == KEY_ATTENTION && l->attention == ATTENTION_PLAIN) return "torchtitan's attention is fused";
  if (key == KEY_SEQUENCE_PARALLEL && l->tp > 1 && !l->sequence_parallel)
    return "torchtitan's tp is sequence parallel, and must divide the sequence";
  if (key == KEY_ZERO && l->zero != 0 && l->zero != 3) return "torchtitan's FSDP is zero=3";
  if (key == KEY_ZERO && l->zero == 0 && l->dp > 1 && l->tp * l->pp * l->ep > 1)
    return "torchtitan's plain replicas go with no other parallelism";
  if (key == KEY_CHUNKS && l->chunks > 1 && l->pp == 1) return "torchtitan interleaves only a pipeline";
  if (key != KEY_SCHEDULE) return NULL;
  if (!torch_name(l)) return "torchtitan runs 1f1b, fthenb, interleaved, looped-bfs, zbv and dualpipev";
  if (micro_batches_of(w, l) < l->pp || (l->chunks > 1 && micro_batches_of(w, l) % l->pp))
    return "torch's schedules need a micro-batch for each rank, and with chunks a multiple of pp";
  return NULL;
}

/* In a pipeline, the gathered weights and the gradients' sums stay whole through the step. */
static model_loads find_loads(__attribute__((unused)) arena *scratch, const workload *w,
                              const cluster_layout *l) {
  torch_habits habits = {.whole = {6, 4, 8},
                         .gathers_each_pass = l->zero && l->pp == 1,
                         .keeps_gathered_inputs = true,
                         .remakes_half = true,
                         .bytes_per_logit = 12};
  if (l->zero) {
    habits.whole = l->pp > 1 ? (state_bytes){2, 4, 0} : (state_bytes){0};
    habits.divided = (state_bytes){4, 4, 8};
  }
  return find_torch_loads(w, l, &habits);
}

static void write_model_parts(writer *out, const cluster_layout *l, const int *layers) {
  write_text(out, "\nmodule_fqns_per_model_part = [\n");
  for (int s = 0, layer = 0; s < stage_count_of(l); s++) {
    write_text(out, s ? "  [" : "  [\"tok_embeddings\"");
    int listed = !s;
    for (int i = 0; i < layers[s]; i++) write_format(out, "%s\"layers.%d\"", listed++ ? ", " : "", layer++);
    if (s == stage_count_of(l) - 1) write_format(out, "%s\"norm\", \"lm_head\"", listed ? ", " : "");
    write_text(out, "],\n");
  }
  write_text(out, "]");
}

static void write_flags(writer *out, const workload *w, const cluster_layout *l, const int *layers) {
  write_format(out, "[training]\nseq_len = %d\nglobal_batch_size = %d\nlocal_batch_size = %d\n", w->sequence,
               w->global_batch, l->pp > 1 ? w->global_batch / l->dp : l->micro_batch_size);
  write_format(out, "[compile]\nenable = true\n[activation_checkpoint]\nmode = \"%s\"\n",
               key_value(out->arena, l, KEY_RECOMPUTE));
  write_format(out, "[parallelism]\ndata_parallel_replicate_degree = %d\ndata_parallel_shard_degree = %d\n",
               l->zero ? 1 : l->dp, l->zero ? l->dp : 1);
  if (w->config->experts) write_format(out, "expert_parallel_degree = %d\n", l->ep);
  write_format(out, "tensor_parallel_degree = %d\npipeline_parallel_degree = %d", l->tp, l->pp);
  if (l->pp == 1) return;
  write_format(out, "\npipeline_parallel_microbatch_size = %d\npipeline_parallel_schedule = \"%s\"",
               l->micro_batch_size, torch_name(l));
  write_model_parts(out, l, layers);
}

static const char *const schedules[] = {"1f1b", "interleaved", "zbv", "dualpipev", NULL};
const trainer trainer_torchtitan = {"torchtitan", schedules, 3, objection, find_loads, write_flags};
