/* Megatron-LM in bf16, with Transformer Engine's layers. */
#include "passes/cluster/torch_loads.h"

static const char *objection(const workload *w, const cluster_layout *l, layout_key key) {
  if (key == KEY_TP && w->config->key_heads % l->tp && l->tp % w->config->key_heads)
    return "tp must divide the key heads, or be a multiple of them";
  if (key == KEY_TP && w->config->intermediate % l->tp) return "tp must divide the MLP's width";
  if (key == KEY_SEQUENCE_PARALLEL && w->config->experts && l->tp > 1 && !l->sequence_parallel)
    return "Megatron-LM needs sequence parallelism for experts under tp";
  if (key == KEY_ZERO && l->zero > 1) return "Megatron-LM's distributed optimizer is zero=1";
  if (key == KEY_CHUNKS && l->chunks > 1 && l->pp == 1) return "Megatron-LM interleaves only a pipeline";
  if (key == KEY_SCHEDULE && schedule_of(l) != (l->chunks > 1 ? &schedule_interleaved : &schedule_1f1b))
    return "Megatron-LM runs 1f1b with one chunk, and interleaved with more";
  if (key == KEY_SCHEDULE && l->chunks > 1 && micro_batches_of(w, l) % l->pp)
    return "Megatron-LM interleaves micro-batches in groups of pp";
  return NULL;
}

static model_loads find_loads(__attribute__((unused)) arena *scratch, const workload *w,
                              const cluster_layout *l) {
  torch_habits habits = {.whole = {2, 4, l->zero ? 0 : 12},
                         .divided = {0, 0, l->zero ? 12 : 0},
                         .hides_tensor_traffic = true,
                         .bytes_per_logit = 52};
  return find_torch_loads(w, l, &habits);
}

static void write_stages(writer *out, const workload *w, const cluster_layout *l, const int *layers) {
  int stages = stage_count_of(l);
  bool is_even = true;
  for (int s = 0; s < stages; s++) is_even &= layers[s] * stages == w->config->layers;
  if (is_even && l->chunks > 1) write_format(out, " --num-virtual-stages-per-pipeline-rank %d", l->chunks);
  if (is_even) return;
  write_text(out, " --pipeline-model-parallel-layout \"E");
  for (int s = 0; s < stages; s++) {
    if (layers[s]) write_format(out, layers[s] > 1 ? "t*%d" : "t", layers[s]);
    write_text(out, s + 1 < stages ? "|" : "L\"");
  }
}

static void write_flags(writer *out, const workload *w, const cluster_layout *l, const int *layers) {
  write_format(out, "--tensor-model-parallel-size %d --pipeline-model-parallel-size %d", l->tp, l->pp);
  if (w->config->experts) write_format(out, " --expert-model-parallel-size %d --moe-grouped-gemm", l->ep);
  write_format(out, " --num-layers %d", w->config->layers);
  write_stages(out, w, l, layers);
  write_format(out, " --micro-batch-size %d --global-batch-size %d --seq-length %d --bf16",
               l->micro_batch_size, w->global_batch, w->sequence);
  if (l->attention == ATTENTION_PLAIN) write_text(out, " --attention-backend unfused");
  if (l->sequence_parallel && l->tp > 1)
    write_text(out, l->tp <= w->hardware->gpus_per_node ? " --sequence-parallel --tp-comm-overlap"
                                                        : " --sequence-parallel");
  if (l->dp > 1) write_text(out, " --overlap-grad-reduce");
  if (l->zero) write_text(out, " --use-distributed-optimizer");
  if (l->zero && l->dp > 1) write_text(out, " --overlap-param-gather");
  if (l->recompute == RECOMPUTE_SELECTIVE) write_text(out, " --recompute-granularity selective");
  if (l->recompute == RECOMPUTE_FULL)
    write_text(out, " --recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
}

static const char *const schedules[] = {"1f1b", "interleaved", NULL};
const trainer trainer_megatron = {"megatron", schedules, 1, objection, find_loads, write_flags};
