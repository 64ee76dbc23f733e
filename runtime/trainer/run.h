/* What ps_run and ps_trainer share: run_setup.c prepares, and each other run_*.c does one thing on a rank. */
#ifndef RUNTIME_TRAINER_RUN_H
#define RUNTIME_TRAINER_RUN_H

#include <string.h>

#include "ir/base/file.h"
#include "pipesplit/run.h"
#include "runtime/checkpoint/index.h"
#include "runtime/data/file_tensors.h"
#include "runtime/data/single_pass.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/launch/host_link.h"
#include "runtime/restore/methods.h"

/* Made and checked before the ranks start, which only read it. */
typedef struct run_setup {
  const ps_plan *plan;
  const module *whole;     /* what the plan was compiled from, or NULL */
  const ps_plan *counting; /* for a loss of several terms: computes their counts; else NULL */
  int terms;               /* of a loss that is counted or evaluated */
  ps_run_options options;
  const device_table *device;
  const catalog *catalog;
  const file_tensors *files; /* how files hold the catalog's parameters */
  const model_files *model;  /* or NULL */
  const char *save_folder;   /* where a model's config goes, beside options.save; or NULL */
  /* Parameters come from one of these four. */
  const checkpoint *stored;
  const tensor_set *weights;
  rank_tensors lent;
  const fill_rule *inits; /* for each parameter */
  const ps_reshard_method *reshard_method;
  rank_lists reshard_groups;
  const source *program; /* for checkpoints to keep, or NULL */
  bool trains;
  bool passes_once;               /* through its data, if that has an end */
  bool resumes;                   /* from `stored` */
  const feed *feeds;              /* for each input */
  const data_position *positions; /* before the first step, for checkpoints to keep */
  int position_count;
  const single_pass *pass;     /* or NULL */
  const stored_tensor **rates; /* for each parameter: its value in each step, or NULL */
  uint64_t seed;
  int64_t first_step, last_step;
  int64_t micro_batches; /* in a step, over all replicas */
  /* For a ps_trainer. */
  bool is_shared;        /* the plan is loaded once, for many calls */
  bool owns_checkpoints; /* those that options.checkpoint has already */
  const char *chosen;    /* the one parameter to load or give; NULL for all */
} run_setup;

static inline bool is_chosen(const run_setup *setup, const char *name) {
  return !setup->chosen || strcmp(setup->chosen, name) == 0;
}

/* A call that chooses one parameter means it as the program declares it. */
static inline const file_tensors *files_of_call(arena *a, const run_setup *setup) {
  const held_tensors *parameters = &setup->catalog->parameters;
  return setup->chosen ? file_tensors_of(a, parameters->items, parameters->count, true) : setup->files;
}

typedef struct rank_run {
  const run_setup *setup;
  const launched_rank *self;
  arena *arena;
  rank_view view;
  device *device;
  host_link link;
  interpreter *interpreter;
  int *inputs;    /* for each of the interpreter's, its number in the catalog */
  void **buffers; /* for the catalog's parameters, then its states: where this rank has its part, or NULL */
  struct checkpoint_writer *checkpoints; /* or NULL */
  struct output_stream *outputs;         /* or NULL */
  struct trace_stream *trace;            /* or NULL */
  struct term_counter *counter;          /* or NULL */
  double *tallies;                       /* on rank 0 of an evaluation: each term's total and count so far */
  int64_t *not_finite;                   /* for each of `buffers`, how many elements were so at the start */
  output_file *save;                     /* where it has to stay open from the start */
  ps_run_step latest;
} rank_run;

/* run_setup.c. Everything that can be refused is checked there, before any rank starts. */
void read_run_options(ps_context *context, run_setup *setup, const ps_run_options *options);
/* Fills in what follows from the plan. An evaluation is cut where `like` is, as far as their values' names
 * agree. */
void prepare_plan(arena *a, run_setup *setup, ps_plan *plan, const ps_plan *like);
/* That, and the files; returns the request to launch the ranks, but for its body. */
launch_request prepare_run(arena *a, run_setup *setup, ps_plan *plan);

/* run_data.c. Opening comes before the ranks start, and settles how many steps a single pass takes. */
feed_sources open_data(arena *a, run_setup *setup);
/* `micro_batch` counts over all replicas. */
void read_input(const rank_run *run, int input, int64_t step, int64_t micro_batch, void *host);
void set_rates(const rank_run *run, int64_t step);

/* run_files.c: refuses a result that would replace what the run reads. */
void protect_inputs_of_run(arena *a, const run_setup *setup, const feed_sources *sources);

/* run_terms.c: the shares of a loss's several terms, and the loss of an evaluation. */
void open_counter(rank_run *run);
void fill_share(rank_run *run, int term, int64_t step, dtype element, void *host);
/* False for an output that is the program's own. */
bool tally_output(rank_run *run, const held_tensor *t, int64_t batch, const void *value);
double evaluated_loss(const rank_run *run);

/* run_audit.c. What is not finite at the start, such as a mask, may be saved; what becomes so may not. */
void survey_starting_tensors(rank_run *run);
/* Fails where a parameter with a `checksum` was loaded with other bytes. */
void require_constants(const rank_run *run);
/* All ranks call it together, for the first `count` of `buffers`. `withheld` says what is then not saved. */
void require_finite(rank_run *run, int count, int64_t step, const char *withheld);

/* run_model.c. All of these do nothing for a program that is no Hugging Face model. */
/* The folder to start from, or NULL. */
const char *weights_of_model(arena *a, const model_files *model);
/* The same tensors, under the names that the program knows them by. */
const tensor_set *with_model_names(arena *a, const run_setup *setup, const tensor_set *given);
/* Where options.save names a folder, it becomes the file of weights there. */
void choose_save_folder(arena *a, run_setup *setup);
void make_save_folder(const rank_run *run);
void save_model_config(const rank_run *run);

/* run_settings.c */
void list_run_settings(arena *a, const run_setup *setup, const feed_sources *sources,
                       launch_request *request);

/* run_rank.c */
/* Loads the plan into `a`; and the parameters, unless it is to use those of `owner`. */
void open_rank(rank_run *run, const launched_rank *self, arena *a, const run_setup *setup,
               const rank_run *owner);
void open_results(rank_run *run);
/* The setup's steps, and then its files. */
void run_to_the_end(rank_run *run);
/* Fails where a callback has returned false. */
void run_obey(const rank_run *run, bool go_on);

/* run_weights.c. Checking comes before the ranks start. */
void check_weights(arena *a, const run_setup *setup);
void load_weights(rank_run *run);

/* run_loans.c: checks options.lent_tensors, and fills in `lent`. */
void open_loans(arena *a, run_setup *setup);

/* run_checkpoints.c. All ranks call each together. Opening refuses a folder that could not be written. */
void restore_tensors(rank_run *run);
void open_checkpoints(rank_run *run);
/* It does nothing where the folder has that step already. */
void save_checkpoint(rank_run *run, int64_t step);
/* Saves one if it is due. Returns whether the run is to stop early. */
bool checkpoint_after_step(rank_run *run, int64_t step);

/* run_save.c. Preparing refuses a file that could not be written; all ranks save together. */
void prepare_save(rank_run *run);
void save_parameters(rank_run *run);

/* run_outputs.c. A rank keeps a step's outputs, and all ranks then deliver them together. */
void check_outputs(arena *a, const run_setup *setup);
void open_outputs(rank_run *run);
void keep_output(void *run, int index, int64_t step, int micro_batch, const void *host);
void deliver_outputs(rank_run *run, int64_t step);
void close_outputs(rank_run *run);

/* run_trace.c, likewise. Starting sets the ranks' common time 0. */
void open_trace(rank_run *run);
void start_trace(rank_run *run);
void keep_job_times(void *run, int64_t step, job done, job_times times);
void deliver_trace(rank_run *run, int64_t step);
void close_trace(rank_run *run);

#endif
