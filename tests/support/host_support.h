/* What the tests of the public compiler API share. They use only the public headers. */
#ifndef TESTS_SUPPORT_HOST_SUPPORT_H
#define TESTS_SUPPORT_HOST_SUPPORT_H

#include "pipesplit/passes.h"

#define INT_ATTRIBUTE(name, number) \
  { .key = (name), .kind = PS_ATTRIBUTE_INT, .integer = (number) }
#define TEXT_ATTRIBUTE(name, text) \
  { .key = (name), .kind = PS_ATTRIBUTE_STRING, .string = (text) }

enum { CHAIN_OPS = 8 };

/* Adds: input, param, four host.layer ops that share the param, sum and minimize. Op i has the handle
 * &handles[i]. `hint`, if not NULL, goes on the first layer. */
ps_status add_chain(ps_module *module, char handles[CHAIN_OPS], const ps_attribute *hint);

/* Copies a module op by op; as a pass, it renames each op called host.layer to `user`, if that is not NULL.
 */
ps_status copy_ops(void *user, const ps_module *input, ps_module *output, const ps_attribute *attributes,
                   size_t attribute_count);

/* All forwards, then all backward_b, then all backward_w. */
ps_status list_in_phases(void *user, const ps_schedule_shape *shape, ps_job_lists *lists);

typedef struct text_buffer {
  char bytes[1 << 16];
  size_t length;
} text_buffer;

/* Empties the buffer. */
ps_output output_into(text_buffer *buffer);

#endif
