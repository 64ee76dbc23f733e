#include "graph.h"

#include <math.h>
#include <stdio.h>

static int add_node(graph *g, node_kind kind, int size, int a, int b) {
  node *n = &g->nodes[g->count];
  *n = (node){kind, g->count, size, {a, b < 0 ? a : b}, (a >= 0) + (b >= 0), ""};
  snprintf(n->name, sizeof n->name, "n%d", n->index);
  return g->count++;
}

void graph_build(graph *g) {
  g->count = 0;
  int h = add_node(g, INPUT, WIDTH, -1, -1);
  for (int block = 0; block < BLOCKS; block++) {
    int dense = add_node(g, DENSE, WIDTH, h, add_node(g, WEIGHT, WIDTH * WIDTH, -1, -1));
    h = add_node(g, ADD, WIDTH, h, add_node(g, SOFTSIGN, WIDTH, dense, -1));
  }
  add_node(g, SQUARED_ERROR, 1, h, add_node(g, INPUT, WIDTH, -1, -1));
}

static void fill(const graph *g, node_kind kind, int salt, values *v) {
  for (const node *n = g->nodes; n < g->nodes + g->count; n++)
    for (int i = 0; n->kind == kind && i < n->size; i++)
      v->of[n->index][i] = sinf((float)(salt * 31 + n->index * 7 + i * i)) / 2;
}

void fill_weights(const graph *g, values *v) { fill(g, WEIGHT, 0, v); }
void fill_inputs(const graph *g, int sample, values *v) { fill(g, INPUT, sample, v); }

void node_forward(const node *n, const float *a, const float *b, float *y) {
  for (int i = 0; i < n->size; i++) y[i] = 0;
  for (int i = 0; i < WIDTH; i++) {
    for (int k = 0; n->kind == DENSE && k < WIDTH; k++) y[i] += b[i * WIDTH + k] * a[k];
    if (n->kind == SOFTSIGN) y[i] = a[i] / (1 + fabsf(a[i]));
    if (n->kind == ADD) y[i] = a[i] + b[i];
    if (n->kind == SQUARED_ERROR) y[0] += (a[i] - b[i]) * (a[i] - b[i]);
  }
}

void node_backward(const node *n, const float *a, const float *b, const float *dy, float *da, float *db) {
  for (int i = 0; i < WIDTH; i++) {
    da[i] = 0;
    for (int k = 0; n->kind == DENSE && k < WIDTH; k++) {
      da[i] += b[k * WIDTH + i] * dy[k];
      db[k * WIDTH + i] = dy[k] * a[i];
    }
    if (n->kind == SOFTSIGN) da[i] = dy[i] / ((1 + fabsf(a[i])) * (1 + fabsf(a[i])));
    if (n->kind == ADD) da[i] = db[i] = dy[i];
    if (n->kind == SQUARED_ERROR) db[i] = -(da[i] = 2 * (a[i] - b[i]) * dy[0]);
  }
}

void evaluate_node(const node *n, values *v) {
  if (n->arg_count) node_forward(n, v->of[n->args[0]], v->of[n->args[1]], v->of[n->index]);
}

float evaluate(const graph *g, int sample, values *v) {
  fill_inputs(g, sample, v);
  for (int i = 0; i < g->count; i++) evaluate_node(&g->nodes[i], v);
  return v->of[g->count - 1][0];
}

static void add_gradients(const graph *g, const values *v, values *sums) {
  values d = {0};
  d.of[g->count - 1][0] = 1;
  for (int at = g->count - 1; at >= 0; at--) {
    const node *n = &g->nodes[at];
    float parts[2][MAX_SIZE] = {{0}};
    if (n->arg_count) node_backward(n, v->of[n->args[0]], v->of[n->args[1]], d.of[at], parts[0], parts[1]);
    for (int i = 0; i < MAX_SIZE; i++) {
      for (int k = 0; k < 2; k++)
        if (k < n->arg_count) d.of[n->args[k]][i] += parts[k][i];
      sums->of[at][i] += d.of[at][i];
    }
  }
}

double descend(const graph *g, int first_sample, int samples, float rate, values *v) {
  values sums = {0};
  double loss = 0;
  for (int i = 0; i < samples; i++) {
    loss += evaluate(g, first_sample + i, v);
    add_gradients(g, v, &sums);
  }
  for (const node *n = g->nodes; n < g->nodes + g->count; n++)
    for (int i = 0; n->kind == WEIGHT && i < n->size; i++)
      v->of[n->index][i] -= rate * (sums.of[n->index][i] / (float)samples);
  return loss / samples;
}
