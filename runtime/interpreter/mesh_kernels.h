/* One process's place on its plan's mesh, and the kernels of the ops with TRAIT_MESH. A collective goes to
 * the process group of its line; the other ops become the device's own slices and pads for this place. */
#ifndef RUNTIME_INTERPRETER_MESH_KERNELS_H
#define RUNTIME_INTERPRETER_MESH_KERNELS_H

#include "ir/mesh_ops.h"
#include "ir/plan/gradient_buckets.h"
#include "runtime/comm/group.h"
#include "runtime/device/device.h"

typedef struct mesh_member mesh_member;

/* Every process of `world` calls this. `world` may be NULL for a plan of one process. */
mesh_member *mesh_join(arena *a, const ps_layout *layout, ps_group *world);
/* The processes that have this one's place in the grid: its rank r is at pipeline position r. */
ps_group *mesh_pipeline(const mesh_member *member);

/* Unlike a device's own kernel, it fails through the rank's context when a peer does. */
kernel mesh_prepare(mesh_member *member, device *d, const module *m, const op *o);

/* The sums over the replicas are no kernels: they work in place, beside the jobs before opt. */
void mesh_prepare_buckets(mesh_member *member, gradient_buckets buckets);
/* `gradients` has the buffer of each of its sums. */
void mesh_start_bucket(mesh_member *member, int index, void *const *gradients);
/* Makes later work follow them all. */
void mesh_finish_buckets(mesh_member *member);

#endif
