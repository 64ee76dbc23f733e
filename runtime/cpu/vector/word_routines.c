/* Compiled once for each instruction set, as routines.c is. */
#include "runtime/cpu/vector/attention.h"
#include "runtime/cpu/vector/rounded_products.h"

const word_routines TABLE = {
    .multiply = multiply_rounded, .attention = attention, .attention_grad = attention_grad};
