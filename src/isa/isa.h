/* What a trace decoder needs to know of an instruction: its length, and what it does to the flow. */
#pragma once

#include "base/common.h"

enum isa { ISA_X86_64, ISA_X86_32, ISA_X86_16, ISA_A64, ISA_A32, ISA_T32, ISA_COUNT };

enum insn_kind {
    INSN_PLAIN,
    INSN_JUMP,
    INSN_CALL,
    INSN_INDIRECT_JUMP,
    INSN_INDIRECT_CALL,
    INSN_RETURN,
    INSN_FAR_JUMP,
    INSN_FAR_CALL,
    INSN_FAR_RETURN,
    INSN_SYSTEM_CALL,   /* also software interrupts and calls to a hypervisor */
    INSN_SYSTEM_RETURN, /* also returns from interrupts and entries to a guest */
    INSN_ISB,
    INSN_MEMORY_BARRIER,
    INSN_WAIT,
    INSN_TRANSACTION_START,
    INSN_SET_PAGE_TABLE,
    INSN_KIND_COUNT,
};

/* Sets of kinds. */
enum {
    INSNS_DIRECT = 1 << INSN_JUMP | 1 << INSN_CALL,
    INSNS_NEAR_INDIRECT = 1 << INSN_INDIRECT_JUMP | 1 << INSN_INDIRECT_CALL | 1 << INSN_RETURN,
    INSNS_FAR = 1 << INSN_FAR_JUMP | 1 << INSN_FAR_CALL | 1 << INSN_FAR_RETURN,
    INSNS_BRANCH = INSNS_DIRECT | INSNS_NEAR_INDIRECT | INSNS_FAR,
    INSNS_NEAR_CALL = 1 << INSN_CALL | 1 << INSN_INDIRECT_CALL,
    INSNS_ALL = (1 << INSN_KIND_COUNT) - 1,
};

enum { MAX_INSN_SIZE = 15 };

struct insn {
    int32_t displacement; /* of a direct branch's target, from the end of the instruction */
    uint8_t size;
    uint8_t kind;
    bool conditional;
    bool switches_isa; /* a direct branch between A32 and T32 */
};

enum insn_status { INSN_OK, INSN_CUT_SHORT, INSN_INVALID };

enum insn_status insn_decode(enum isa isa, uint64_t address, const uint8_t *code, size_t size,
                             struct insn *insn);

static inline bool insn_is(unsigned kind, uint32_t set)
{
    return set >> kind & 1;
}

/* log2 of the alignment of instructions. */
static inline unsigned isa_alignment_shift(enum isa isa)
{
    return isa == ISA_T32 ? 1 : isa >= ISA_A64 ? 2 : 0;
}

static inline bool isa_is_aarch32(enum isa isa)
{
    return isa == ISA_A32 || isa == ISA_T32;
}

/* Where a direct branch that ends at `end` goes. */
static inline uint64_t isa_branch_target(enum isa isa, uint64_t end, int32_t displacement)
{
    uint64_t target = end + (uint64_t)(int64_t)displacement;
    return isa == ISA_X86_64 || isa == ISA_A64 ? target : (uint32_t)target;
}

const char *isa_name(enum isa isa);
const char *insn_kind_name(enum insn_kind kind, bool conditional);
