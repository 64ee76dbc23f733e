#include "passes/cluster/workload.h"

#include <math.h>

double keys_in_sight(const workload *w) {
  double sum = 0, keys = w->sequence;
  for (int i = 0; i < w->config->layers; i++) {
    double reach = w->config->windows[i] ? fmin((double)w->config->windows[i], keys) : keys;
    sum += reach - reach * reach / keys / 2;
  }
  return sum / w->config->layers;
}

double model_flops(const workload *w) {
  const model_config *c = w->config;
  double hidden = (double)c->hidden, queries = (double)c->heads * (double)c->head_size;
  double attention = 2 * hidden * (queries + (double)c->key_heads * (double)c->head_size);
  double mlp = (c->is_gated ? 3 : 2) * hidden * (double)c->intermediate;
  if (c->experts) mlp = mlp * (double)c->experts_per_token + hidden * (double)c->experts;
  double layer = attention + mlp + 2 * queries * keys_in_sight(w);
  return 6 * (c->layers * layer + hidden * (double)c->vocabulary) * w->sequence * w->global_batch;
}

void add_part(part_load *sum, const part_load *part, double count) {
  sum->forward += count * part->forward;
  sum->backward_b += count * part->backward_b;
  sum->backward_w += count * part->backward_w;
  sum->talk += count * part->talk;
  sum->again += count * part->again;
  sum->reduce_grad += count * part->reduce_grad;
  sum->gather += count * part->gather;
  sum->opt += count * part->opt;
  sum->weights += count * part->weights;
  sum->gradients += count * part->gradients;
  sum->optimizer += count * part->optimizer;
  sum->saved += count * part->saved;
  sum->held += count * part->held;
  if (count > 0) sum->working = fmax(sum->working, part->working);
}
