/* What interpreter_load.c makes of a rank's sub-programs, and interpreter.c runs. */
#ifndef RUNTIME_INTERPRETER_INTERPRETER_CODE_H
#define RUNTIME_INTERPRETER_INTERPRETER_CODE_H

#include "ir/base/memory_map.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/interpreter/mesh_kernels.h"

/* A new kind needs a case in interpreter_load.c to make it, and one in interpreter.c to run it. */
typedef enum instruction_kind {
  INSTRUCTION_KERNEL,
  INSTRUCTION_INPUT,
  INSTRUCTION_OUTPUT,
  INSTRUCTION_REPORT,
  INSTRUCTION_POST,   /* starts a message, and leaves its task in a pigeonhole */
  INSTRUCTION_AWAIT,  /* finishes the task in a pigeonhole, if it is still there */
  INSTRUCTION_BUCKET, /* starts a bucket of sums, in the one job that it belongs to */
} instruction_kind;

enum { NO_INDEX = -1 };

typedef struct message {
  operation operation; /* without its buffers */
  const char *what;
} message;

typedef struct instruction {
  instruction_kind kind;
  int index; /* of an input, an output, a pigeonhole, a bucket, or the state that a kernel accumulates in; or
              * NO_INDEX
              */
  int first_operand, operand_count;
  const op *op;
  union {
    kernel kernel;
    const message *message;
  };
} instruction;

/* An operand in a frame, whose address changes with the micro-batch. */
typedef struct moving_operand {
  int operand;
  slot slot;
} moving_operand;

typedef struct routine {
  const module *body;
  instruction *instructions;
  int instruction_count;
  slot *slots;     /* of the operands */
  void **operands; /* their addresses */
  int operand_count;
  moving_operand *moving;
  int moving_count;
  int *sends; /* the pigeonholes of its sends */
  int send_count;
} routine;

struct interpreter {
  arena *arena;
  interpreter_options options;
  mesh_member *mesh; /* options.group is its pipeline */
  gradient_buckets buckets;
  const memory_map *memory;
  char *base;             /* of the device's arena */
  int64_t borrowed_bytes; /* of the lender's tensors, which the arena leaves out */
  void *staging;          /* host room for any input or output; NULL where buffers are host memory */
  routine *routines;
  rank_tensors parameters, states, inputs, outputs;

  /* Each send and receive has a pigeonhole for each micro-batch: [micro_batch * pigeonhole_count + index]. */
  ps_task **tasks;
  int pigeonhole_count;
  /* The jobs whose sends are awaited before job j are first_due[j], next_due[that], and so on. */
  int *first_due, *next_due;
  int64_t *written_in; /* for each state, the latest run in which it was accumulated in */

  int64_t runs, step;
  bool is_running;
  job job;
  int job_index;
  double waited;
  double (*tallies)[2]; /* a total and a count for each term of the loss */
  int term_count;
};

/* Of a slot that does not persist. */
static inline void *passing_address(const interpreter *it, slot s, int micro_batch) {
  return it->base + (slot_offset(it->memory, s, micro_batch) - it->borrowed_bytes);
}

/* Whether the interpreter runs the op itself, rather than a kernel. */
bool interpreter_runs_itself(const op *o);

#endif
