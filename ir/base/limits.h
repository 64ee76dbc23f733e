/* What pipesplit refuses. docs/limits.md lists the same figures. */
#ifndef IR_BASE_LIMITS_H
#define IR_BASE_LIMITS_H

#include <stdint.h>

enum {
  MAX_RANK = 12,           /* axes of a tensor */
  MAX_OPS = 1 << 24,       /* ops in one module, generated ones included */
  MAX_RESULTS = 65535,     /* results, and attributes, of one op */
  MAX_NAME = 1024,         /* bytes in a name */
  MAX_NESTING = 64,        /* lists in lists, regions in regions */
  MAX_STAGES = 4096,       /* and so pipeline ranks */
  MAX_PROCESSES = 1 << 20, /* pp times dp times tp; also the ranks of any mesh */
  MAX_MESH_AXES = 16,
  MAX_MICRO_BATCHES = 1 << 16,
  MAX_STAGE_RUNS = 1 << 21, /* stages times micro-batches */
  MAX_SEARCHED_CHUNKS = 64, /* for auto and zbvpp */
};

#define MAX_TEXT_BYTES ((INT64_C(1) << 31) - 16) /* a program, plan or other text file */
#define MAX_TENSOR_BYTES (INT64_C(1) << 48)
#define MAX_EXACT_INTEGER (INT64_C(1) << 53) /* what a JSON number holds; also the largest arena */

#endif
