/* The costs per stage that `schedule --costs` takes. docs/schedules.md describes the file. */
#ifndef PASSES_TIMING_COSTS_FILE_H
#define PASSES_TIMING_COSTS_FILE_H

#include "ir/base/json.h"
#include "passes/timing/pipeline.h"

typedef struct costs_file {
  stage_costs *stages;
  bool has_memory;
  double memory_limit; /* 0 for none */
} costs_file;

costs_file read_costs_file(const json_document *document, int stage_count);
/* The length of the file's longest list; 0 where each figure is one number. */
int costs_file_stage_count(const json_document *document);

#endif
