#include "tools/cli/plan_files.h"

ps_status read_or_compile(cli *c, const ps_layout *layout, ps_module **module, ps_plan **plan) {
  ps_status status = ps_plan_or_module_read(c->context, c->files, (size_t)c->file_count, plan, module);
  if (*plan && c->layout_given)
    usage_error(c, "%s is a plan, which has its layout; leave out the layout's flags, or name the program",
                c->files[0]);
  return *module ? ps_plan_compile(*module, layout, plan) : status;
}
