/* Modules: programs in memory. */
#ifndef PIPESPLIT_MODULE_H
#define PIPESPLIT_MODULE_H

#include "pipesplit/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ps_module ps_module;

/* Both tell pipesplit's text, Paddle's formats and a Hugging Face config.json by content. `path` may be a
 * model's folder. A model's sizes are set by the layout that it is compiled for. `name` appears in
 * diagnostics. */
PS_API ps_status ps_module_read(ps_context *context, const char *path, ps_module **module);
PS_API ps_status ps_module_parse(ps_context *context, const char *name, const char *text, size_t length,
                                 ps_module **module);

/* Prints in the syntax that the module came in. The output parses back to the same module. */
PS_API ps_status ps_module_print(const ps_module *module, const ps_output *output);
PS_API void ps_module_destroy(ps_module *module);

#ifdef __cplusplus
}
#endif
#endif
