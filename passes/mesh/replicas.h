/* Data parallelism: each replica's gradients are summed once a step, by the reduce_grad job of their stage.
 */
#ifndef PASSES_MESH_REPLICAS_H
#define PASSES_MESH_REPLICAS_H

#include "ir/mesh_ops.h"

/* The replicas that hold the same part of this param or state. */
grid_line replicas_of(const op *declared, const ps_layout *layout);
/* Whether each replica updates only its own rows of this parameter, and keeps the optimizer's state for those
 * alone. */
bool updates_in_parts(const module *m, int parameter, const ps_layout *layout);
/* The type of those rows; `axis` is set to the one that they divide. */
type own_rows_type(const module *m, int parameter, const ps_layout *layout, int *axis);

/* Appends the sum over the replicas of an accumulator of `parameter`, which is NO_VALUE for the loss's tally.
 * Of a parameter that is updated in parts, a replica gets the sum only in its own rows. */
void sum_over_replicas(module *m, const op *like, int accumulator, int parameter, const ps_layout *layout);

#endif
