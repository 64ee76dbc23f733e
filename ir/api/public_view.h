/* Modules and plans in the terms of the public headers. */
#ifndef IR_API_PUBLIC_VIEW_H
#define IR_API_PUBLIC_VIEW_H

#include "ir/plan/plan.h"
#include "pipesplit/walk.h"

/* Views are made in `a`, and borrow from what they show. */
ps_type view_type(const type *t);
const ps_op *view_op(arena *a, const module *m, const op *o);
const ps_plan_view *view_plan(arena *a, const ps_plan *plan);

#endif
