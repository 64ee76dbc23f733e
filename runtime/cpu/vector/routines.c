/* Compiled once for each instruction set, with TABLE as the table's name. The routines are static and in
 * headers so that the copies do not collide. */
#include "runtime/cpu/vector/dropout.h"
#include "runtime/cpu/vector/maps.h"
#include "runtime/cpu/vector/norms.h"
#include "runtime/cpu/vector/products.h"
#include "runtime/cpu/vector/softmax.h"
#include "runtime/cpu/vector/sums.h"

const vector_routines TABLE = {
    .map = map,
    .dropout = dropout,
    .swiglu_grad = swiglu_grad,
    .add_scaled = add_scaled,
    .rotate = rotate,
    .multiply = multiply,
    .sum = sum,
    .square_sum = square_sum,
    .sum_columns = sum_columns,
    .softmax_row = softmax_row,
    .softmax_grad_row = softmax_grad_row,
    .softmax_columns = softmax_columns,
    .softmax_grad_columns = softmax_grad_columns,
    .norm = norm,
    .norm_grad = norm_grad,
    .norm_grad_weight = norm_grad_weight,
    .sgd = sgd,
    .adamw = adamw,
};
