/* A toy compiler's own graph and kernels. Nothing here knows of pipesplit. */
#ifndef HOST_COMPILER_GRAPH_H
#define HOST_COMPILER_GRAPH_H

#include <stdbool.h>

enum { WIDTH = 8, BLOCKS = 4, MAX_NODES = 4 * BLOCKS + 3, MAX_SIZE = WIDTH * WIDTH };

typedef enum node_kind { INPUT, WEIGHT, DENSE, SOFTSIGN, ADD, SQUARED_ERROR } node_kind;

typedef struct node {
  node_kind kind;
  int index, size; /* in the graph; of its value, in floats */
  int args[2], arg_count;
  char name[16];
} node;

typedef struct graph {
  node nodes[MAX_NODES];
  int count;
} graph;

/* A value for each node. */
typedef struct values {
  float of[MAX_NODES][MAX_SIZE];
} values;

/* Residual blocks on %x, then the squared distance from %target. */
void graph_build(graph *g);
void fill_weights(const graph *g, values *v);
void fill_inputs(const graph *g, int sample, values *v);

/* `b` and `db` are not touched for a node with one argument. */
void node_forward(const node *n, const float *a, const float *b, float *y);
void node_backward(const node *n, const float *a, const float *b, const float *dy, float *da, float *db);
void evaluate_node(const node *n, values *v);

/* With no pipeline: a sample's loss, and one step of gradient descent on a run of samples. */
float evaluate(const graph *g, int sample, values *v);
double descend(const graph *g, int first_sample, int samples, float rate, values *v);

#endif
