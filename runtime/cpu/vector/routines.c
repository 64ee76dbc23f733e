/* Compiled once for each instruction set, with ROUTINES as the table's name. The routines are static and in
 * headers so that the copies do not collide. */
#include "runtime/cpu/vector/attention.h"
#include "runtime/cpu/vector/dropout.h"
#include "runtime/cpu/vector/maps.h"
#include "runtime/cpu/vector/norms.h"
#include "runtime/cpu/vector/products.h"
#include "runtime/cpu/vector/softmax.h"
#include "runtime/cpu/vector/sums.h"

const vector_routines ROUTINES = {
    .name = INSTRUCTION_SET,
    .map = map,
    .dropout = dropout,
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
    .attention = attention,
    .attention_grad = attention_grad,
    .sgd = sgd,
    .adamw = adamw,
};
