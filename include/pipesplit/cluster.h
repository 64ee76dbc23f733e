/* From a Hugging Face config to the fastest layout that fits a cluster. See docs/clusters.md. */
#ifndef PIPESPLIT_CLUSTER_H
#define PIPESPLIT_CLUSTER_H

#include "pipesplit/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_layouts ps_layouts;

typedef struct ps_cluster_options {
  size_t size;
  const char *hardware; /* as in ps_layout; required */
  double network;       /* likewise */
  int gpus;             /* default 1 */
  int sequence;         /* default: the longest that the model was made for */
  int global_batch;     /* sequences per step; required */
  const char *trainer;  /* "pipesplit" (the default), "megatron" or "torchtitan" */
  const char *fix;      /* such as "pp=8,recompute=full"; the other keys are searched */
  int top;              /* how many that fit are listed, at most; default 8 */
} ps_cluster_options;

/* `config` is the path of a config.json, or of its folder. It succeeds even if no layout fits. */
PS_API ps_status ps_layouts_search(ps_context *context, const char *config, const ps_cluster_options *options,
                                   ps_layouts **layouts);
/* Succeeds if the first layout fits; otherwise the error says what the nearest one lacks. */
PS_API ps_status ps_layouts_require_fit(const ps_layouts *layouts);
PS_API ps_status ps_layouts_write_table(const ps_layouts *layouts, const ps_output *output);
PS_API ps_status ps_layouts_write_json(const ps_layouts *layouts, const ps_output *output);
/* Fills in the first layout as ps_plan_compile takes it. Set its `size` before. Its texts live with
 * `layouts`. */
PS_API void ps_layouts_first(const ps_layouts *layouts, ps_layout *layout);
/* The verified plan of the first layout, with its cuts. */
PS_API ps_status ps_layouts_compile(const ps_layouts *layouts, ps_plan **plan);
PS_API void ps_layouts_destroy(ps_layouts *layouts);

/* Writes all the constants of `hardware`, in the JSON form that it may have itself. */
PS_API ps_status ps_hardware_write(ps_context *context, const char *hardware, const ps_output *output);

/* These two are in libpipesplit-runtime, and take the hardware "this" too: the host's processor, shared among
 * the ranks. Measuring it takes a second or two. */
PS_API ps_status ps_layouts_search_here(ps_context *context, const char *config,
                                        const ps_cluster_options *options, ps_layouts **layouts);
/* Where layout->hardware is "this", replaces it with a measurement, which lives with the context. That is
 * made on the ops of `like`, unless it is NULL or too large. */
PS_API ps_status ps_hardware_measure(ps_context *context, const ps_module *like, ps_layout *layout);

#ifdef __cplusplus
}
#endif
#endif
