/* A function's instructions, those that never ran too, with how often each ran and branched. */
#pragma once

#include "analysis/functions.h"

struct counted_insn {
    uint64_t key;
    uint64_t count, taken;
    uint8_t size, isa;
};

typedef VEC(struct counted_insn) counted_insns;

/* Adds them in the order of their keys. The function must have a binary. False if memory ran out. */
bool annotate_function(counted_insns *insns, struct functions *functions, uint32_t function,
                       const struct counts *counts);
