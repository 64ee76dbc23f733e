/* A cluster's GPUs and links, and what one kernel or collective takes on them. docs/clusters.md says what
 * each constant means. Times are in microseconds. */
#ifndef PASSES_COSTS_HARDWARE_H
#define PASSES_COSTS_HARDWARE_H

#include "ir/base/writer.h"

typedef struct hardware {
  const char *name;
  /* From the data sheet. */
  double peak_tflops, multiprocessors, memory_gib, memory_gb_per_second;
  double gpus_per_node, link_gb_per_second, network_gbit_per_second;
  /* From measurements. */
  double product_efficiency, product_depth, attention_efficiency, memory_efficiency;
  double kernel_microseconds, launch_microseconds;
  double link_efficiency, link_microseconds, network_efficiency, network_microseconds, congestion, overlap;
  double reserve_gib, fragmentation;
} hardware;

/* `which` is a GPU's name, the path of a JSON file, or JSON text. A `network` above 0 replaces its own. */
const hardware *hardware_find(arena *a, const char *which, double network);
void write_hardware(writer *out, const hardware *h);
static inline double hardware_memory(const hardware *h) { return h->memory_gib * 0x1p30; }

/* `batch` products of 16-bit factors, [rows, depth] by [depth, columns]. */
typedef struct product_shape {
  double batch, rows, columns, depth;
} product_shape;

typedef struct product_costs {
  double forward, input_gradient;
  double weight_gradient; /* added to a sum in f32 */
} product_costs;

double product_time(const hardware *h, product_shape p);
product_costs time_layer_product(const hardware *h, product_shape p);
/* Of a fused kernel, in which a query sees up to `keys` keys. */
double attention_time(const hardware *h, double flops, double keys);
/* Of a kernel that only reads and writes. */
double memory_time(const hardware *h, double bytes);

/* GPUs whose numbers are `stride` apart. Each node holds a run of numbers. */
typedef struct gpu_group {
  int ranks, stride;
} gpu_group;

/* Of an all-gather or a reduce-scatter whose larger buffer has `bytes`. An all-reduce is one of each. */
double gather_time(const hardware *h, gpu_group group, double bytes);
/* Of an all-to-all in which each rank starts with `bytes`. */
double exchange_time(const hardware *h, gpu_group group, double bytes);

typedef struct link_costs {
  double latency, bytes_per_microsecond;
} link_costs;

/* Between the stages of a pipeline, in a job of so many GPUs. */
link_costs pipeline_link(const hardware *h, int gpus);

#endif
