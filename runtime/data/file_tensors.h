/* How files of weights hold parameters. Most are a tensor each, under their own names. With `stored_in`, a
 * parameter is some columns of a wider tensor, or a stack of tensors whose names differ in a number. */
#ifndef RUNTIME_DATA_FILE_TENSORS_H
#define RUNTIME_DATA_FILE_TENSORS_H

#include "runtime/data/catalog.h"
#include "runtime/tensors/safetensors.h"

/* What one parameter and one of the file's tensors share. */
typedef struct file_piece {
  int parameter, tensor;
  box in_parameter, in_tensor;
} file_piece;

typedef struct file_tensor {
  const char *name;
  type whole;
  int *pieces; /* in the order of their columns */
  int piece_count;
} file_tensor;

typedef struct file_tensors {
  file_tensor *items; /* in the order of the parameters, and so with those of a stack in a row */
  int count;
  name_map by_name;
  file_piece *pieces;
  int *first_piece; /* of each parameter, and then their count */
} file_tensors;

/* It reads the name, `whole` and `op` of each. One with no `op`, and each if `as_declared`, is its own
 * tensor. */
const file_tensors *file_tensors_of(arena *a, const held_tensor *parameters, int count, bool as_declared);
safetensors_layout file_tensors_lay_out(arena *a, const file_tensors *files);

/* The same elements as `part`, which lies in `from`, in `to`. The two are a piece's boxes. */
box moved_box(const box *part, const box *from, const box *to);

/* Fills `out` with a chunk of a tensor, by way of `spare`, which is as large. `fetch` gives a box of a
 * parameter; over a tensor's chunks in order, those boxes are in order too. */
typedef void parameter_fetcher(void *user, int parameter, const box *part, char *out);
void assemble_chunk(const file_tensors *files, const file_tensor *t, const box *chunk, char *out, char *spare,
                    parameter_fetcher *fetch, void *user);

#endif
