#include "ir/op_table.h"

#include <strings.h>

#define OP(kind) extern const op_info definition_of_##kind;
#include "ir/op_list.inc"
#undef OP

static const op_info *const table[OP_KIND_COUNT] = {
#define OP(kind) &definition_of_##kind,
#include "ir/op_list.inc"
#undef OP
};

const op_info *op_info_of(op_kind kind) { return table[kind]; }

op_kind op_kind_named(const char *name, size_t length) {
  for (op_kind kind = OP_OPAQUE + 1; length && kind < OP_KIND_COUNT; kind++) {
    const char *known = table[kind]->name;
    if (known[0] == (name[0] | 0x20) && strncasecmp(known, name, length) == 0 && !known[length]) return kind;
  }
  return OP_OPAQUE;
}

const attr_spec *op_attr_spec(op_kind kind, const char *key) {
  for (const attr_spec *spec = table[kind]->attrs; spec && spec->key; spec++)
    if (strcasecmp(spec->key, key) == 0) return spec;
  return NULL;
}

bool op_rounds(op_kind kind) {
  unsigned others = TRAIT_MOVES | TRAIT_OPTIMIZER | TRAIT_MADE_AT_USE | TRAIT_NAMED | TRAIT_SENDS |
                    TRAIT_RECEIVES | TRAIT_KEEPS | TRAIT_TAKES;
  return !(table[kind]->traits & others) && kind != OP_OPAQUE && kind != OP_CAST && kind != OP_OUTPUT;
}
