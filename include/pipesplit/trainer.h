/* Training a step at a time. A trainer holds what lasts: the ranks, the parameters, the optimizer's state and
 * the step. Any number of plans can run on it, and find those tensors by name. See docs/running.md.
 *
 * With a transport other than threads, every process makes the same calls. A call that is refused changes
 * nothing. One that fails on a rank, as on a loss that is not finite, ends the trainer: close it. */
#ifndef PIPESPLIT_TRAINER_H
#define PIPESPLIT_TRAINER_H

#include "pipesplit/run.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_trainer ps_trainer;

/* Starts the ranks, with the tensors that `plan` has and where it has them. The options say where the weights
 * come from, and the transport and device; steps, data and files to write belong to the later calls. A plan,
 * and what the options point to, must last until the trainer is closed. */
PS_API ps_status ps_trainer_open(ps_plan *plan, const ps_run_options *options, ps_trainer **trainer);

/* One step, on tensors that hold the rows of all its micro-batches. `plan` may be NULL for the first one.
 * Another must have each of its parameters on the same ranks. `result` may be NULL. */
PS_API ps_status ps_trainer_step(ps_trainer *trainer, ps_plan *plan, const ps_named_tensor *data,
                                 size_t count, ps_run_step *result);

/* The loss of the plan's program over any number of rows, with no update or dropout. It is cut where the
 * first plan is. */
PS_API ps_status ps_trainer_evaluate(ps_trainer *trainer, ps_plan *plan, const ps_named_tensor *data,
                                     size_t count, double *loss);

/* Gives one parameter, whole, or each if `name` is NULL, to `on_parameter`, in the process of rank 0. */
PS_API ps_status ps_trainer_read(ps_trainer *trainer, const char *name,
                                 bool (*on_parameter)(void *user, const ps_named_tensor *value), void *user);
/* Replaces the parameter of that name. */
PS_API ps_status ps_trainer_write(ps_trainer *trainer, const ps_named_tensor *value);

/* Adds a checkpoint to the folder, for `resume`. Those that it has already must be this trainer's own. */
PS_API ps_status ps_trainer_save(ps_trainer *trainer, const char *folder);

/* The steps that have been taken, those before a checkpoint included. */
PS_API int64_t ps_trainer_steps(const ps_trainer *trainer);

/* For a host that counts them itself. Dropout and the learning rate go by this number. */
PS_API ps_status ps_trainer_set_steps(ps_trainer *trainer, int64_t steps);
/* Ends the ranks, and frees the trainer whatever it returns. It may be NULL. */
PS_API ps_status ps_trainer_close(ps_trainer *trainer);

#ifdef __cplusplus
}
#endif

#endif
