/* Branch classification for Arm's three instruction sets. Every word is some instruction: an unallocated
 * encoding is plain, as it is to a trace unit. */
#pragma once

#include "isa/isa.h"

struct insn a64_decode(uint32_t word);
struct insn a32_decode(uint32_t word);

/* A branch in an IT block is not marked conditional: the trace says whether each one was taken. */
struct insn t32_decode_narrow(uint16_t half);
struct insn t32_decode_wide(uint16_t first, uint16_t second, uint64_t address);

static inline bool t32_is_wide(uint16_t first)
{
    return first >= 0xe800;
}

/* The kind of DSB, DMB or ISB, from the field that A32 and T32 both have in bits 7:4. */
static inline enum insn_kind aarch32_barrier_kind(unsigned operation)
{
    return operation == 6 ? INSN_ISB : operation == 4 || operation == 5 ? INSN_MEMORY_BARRIER : INSN_PLAIN;
}

/* The kind of an MCR instruction: writes to CP15 c7 were the barriers before Armv7. */
static inline enum insn_kind aarch32_coprocessor_kind(uint32_t word)
{
    switch (word & 0x0fff0fff) {
    case 0x0e070f95: return INSN_ISB;
    case 0x0e070f9a:
    case 0x0e070fba: return INSN_MEMORY_BARRIER;
    default: return INSN_PLAIN;
    }
}
