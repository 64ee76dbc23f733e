#include <limits.h>

#include "pipesplit/checkpoint.h"
#include "tools/cli/plan_files.h"
#include "tools/cli/progress.h"
#include "tools/cli/signals.h"

static void show_bar(void *started, int64_t done, int64_t all) {
  enum { WIDTH = 30 };
  if (done < all && !progress_is_due()) return;
  double part = (double)done / (double)all, seconds = progress_clock() - *(double *)started;
  char bar[WIDTH + 1] = "";
  for (int i = 0; i < WIDTH; i++) bar[i] = i < (int)(part * WIDTH) ? '#' : '-';
  progress_show("[%s] %3d%% of %s  %s/s", bar, (int)(100 * part), bytes_text(all).text,
                bytes_text((int64_t)((double)done / (seconds + 1e-6))).text);
}

static ps_status reshard(cli *c) {
  double started = progress_clock();
  ps_layout layout;
  ps_reshard_options options = {.size = sizeof options, .on_progress = show_bar, .user = &started};
  const flag flags[] = {
      {"--optimizer-state", NULL, FLAG_SWITCH, &options.with_optimizer_state,
       "put it in a .safetensors file too, beside the parameters"},
      {0},
  };
  parse_flags(c, flags, &layout);
  options.from = c->files[0];
  options.to = c->files[1];
  c->files += 2;
  c->file_count -= 2;
  ps_module *module = NULL;
  ps_plan *plan = NULL;
  ps_status status = c->file_count ? read_or_compile(c, &layout, &module, &plan) : PS_OK;
  options.plan = plan;
  options.layout = c->layout_given ? &layout : NULL;
  options.interrupt = catch_interrupts();
  if (status == PS_OK) status = ps_checkpoint_reshard(c->context, &options);
  progress_end();
  ps_plan_destroy(plan);
  ps_module_destroy(module);
  return status;
}

const command reshard_command = {"reshard",
                                 "FROM TO [LAYOUT]\n       pipesplit reshard FROM TO PROGRAM [LAYOUT]\n      "
                                 " pipesplit reshard FROM TO PLAN...",
                                 "Rewrites a checkpoint for another layout, or as one safetensors file.\n"
                                 "TO is a folder, or a name that ends in .safetensors. The program is the "
                                 "checkpoint's, unless one is named.",
                                 2,
                                 INT_MAX,
                                 reshard};
