/* A plan's named tensors, and which ranks hold which part of each. Every rank derives the same one. */
#ifndef RUNTIME_DATA_CATALOG_H
#define RUNTIME_DATA_CATALOG_H

#include "ir/base/name_map.h"
#include "runtime/data/rank_view.h"

typedef struct holding {
  int rank;
  box part;
  /* The primary holdings of a tensor cover each element once; those of an output, once for each replica. */
  bool primary;
} holding;

typedef struct held_tensor {
  const char *name;
  type whole;
  const module *module; /* a sub-program that declares it */
  const op *op;         /* its `param`, `state`, `input` or `output` there */
  holding *holdings;    /* in order of rank; none is empty */
  int holding_count;
} held_tensor;

typedef struct held_tensors {
  held_tensor *items; /* in order of name */
  int count;
  name_map by_name;
} held_tensors;

typedef struct catalog {
  /* Accumulators, which each step rewrites, are not among the states, nor the loss terms' shares among the
   * inputs. */
  held_tensors parameters, states, inputs, outputs;
} catalog;

const catalog *catalog_of(arena *a, const ps_plan *plan);
/* Both give NULL where there is none. */
const held_tensor *held_tensor_named(const held_tensors *tensors, const char *name);
const holding *holding_of(const held_tensor *t, int rank);

#endif
