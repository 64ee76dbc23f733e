/* NumPy's .npy files of integers. */
#ifndef RUNTIME_DATA_NPY_FILE_H
#define RUNTIME_DATA_NPY_FILE_H

#include "runtime/tensors/stored.h"

/* Sets the encoding and start of `t`, which has its source. `prefix` is the
 * file's first 12 bytes. */
void read_npy(arena *a, stored_tensor *t, const char *prefix);

#endif
