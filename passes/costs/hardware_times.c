#include <math.h>

#include "passes/costs/hardware.h"

enum {
  TILE = 128,         /* a multiprocessor makes TILE by TILE results at a time */
  ALIGNMENT = 32,     /* tensor cores pad each size to this */
  LONGEST_SUM = 8192, /* a longer one is shared among idle multiprocessors */
};

static double flops_per_microsecond(const hardware *h, double efficiency) {
  return 1e6 * h->peak_tflops * efficiency;
}

static double padded(double size) { return ceil(size / ALIGNMENT) * ALIGNMENT; }

double memory_time(const hardware *h, double bytes) {
  return h->kernel_microseconds + bytes / (1e3 * h->memory_gb_per_second * h->memory_efficiency);
}

/* Each tile pays for starting and ending its sum, and on average half of the last wave of tiles is idle. */
static double time_with_result(const hardware *h, product_shape p, double bytes_per_result) {
  double busy = p.batch * padded(p.rows) * padded(p.columns) * (padded(p.depth) + h->product_depth);
  double idle = (h->multiprocessors - 1) / 2 * TILE * TILE * fmin(p.depth, LONGEST_SUM);
  double bytes = p.batch * (2 * (p.rows + p.columns) * p.depth + bytes_per_result * p.rows * p.columns);
  return fmax(h->kernel_microseconds + 2 * (busy + idle) / flops_per_microsecond(h, h->product_efficiency),
              memory_time(h, bytes));
}

double product_time(const hardware *h, product_shape p) { return time_with_result(h, p, 2); }

product_costs time_layer_product(const hardware *h, product_shape p) {
  return (product_costs){product_time(h, p),
                         product_time(h, (product_shape){p.batch, p.rows, p.depth, p.columns}),
                         time_with_result(h, (product_shape){p.batch, p.columns, p.depth, p.rows}, 8)};
}

/* Each of its two products starts and ends a sum, and the last block of keys is partly masked. */
double attention_time(const hardware *h, double flops, double keys) {
  return h->kernel_microseconds + flops * (1 + 3 * h->product_depth / fmax(1, keys)) /
                                      flops_per_microsecond(h, h->attention_efficiency);
}

static link_costs inside_node(const hardware *h) {
  return (link_costs){h->link_microseconds, 1e3 * h->link_gb_per_second * h->link_efficiency};
}

static link_costs between_nodes(const hardware *h) {
  return (link_costs){h->network_microseconds, 1e3 * h->network_gbit_per_second / 8 * h->network_efficiency};
}

static double ranks_on_a_node(const hardware *h, gpu_group group) {
  return fmin(group.ranks, fmax(1, floor(h->gpus_per_node / group.stride)));
}

static double latency_of(const hardware *h, gpu_group group) {
  return h->link_microseconds + h->network_microseconds * log2(group.ranks / ranks_on_a_node(h, group));
}

/* A collective goes at the pace of its slowest path, and more nodes have more paths to share. */
static double speed_among(const hardware *h, double nodes) {
  return between_nodes(h).bytes_per_microsecond / (1 + h->congestion * log2(fmax(1, nodes / 2)));
}

/* First among the nodes, with each member's part through its own port; then inside each node. */
double gather_time(const hardware *h, gpu_group group, double bytes) {
  if (group.ranks == 1) return 0;
  double local = ranks_on_a_node(h, group), nodes = group.ranks / local;
  return latency_of(h, group) + bytes / local * (nodes - 1) / nodes / speed_among(h, nodes) +
         bytes * (local - 1) / local / inside_node(h).bytes_per_microsecond;
}

double exchange_time(const hardware *h, gpu_group group, double bytes) {
  if (group.ranks == 1) return 0;
  double local = ranks_on_a_node(h, group), part = bytes / group.ranks;
  return latency_of(h, group) + fmax(part * (local - 1) / inside_node(h).bytes_per_microsecond,
                                     part * (group.ranks - local) / speed_among(h, group.ranks / local));
}

link_costs pipeline_link(const hardware *h, int gpus) {
  return gpus > h->gpus_per_node ? between_nodes(h) : inside_node(h);
}
