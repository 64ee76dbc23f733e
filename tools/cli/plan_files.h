/* The commands that take PROGRAM LAYOUT, or else PLAN... */
#ifndef TOOLS_CLI_PLAN_FILES_H
#define TOOLS_CLI_PLAN_FILES_H

#include "tools/cli/cli.h"

/* The plan of the command's files. `module` is NULL where they are plans. */
ps_status read_or_compile(cli *c, const ps_layout *layout, ps_module **module, ps_plan **plan);

#endif
