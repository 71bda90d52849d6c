/* A trace says only which way branches went. To list the instructions in between, the decoder must read the
 * program's code, and needs two things from each instruction: its length, and what it does to the flow.
 *
 * This header gives those for every instruction set. Each set has a descriptor in one table, so code outside
 * this folder need not know which sets exist. isa/architecture.h does the same for ELF files. */
#pragma once

#include "base/common.h"

/* Counts files store these numbers, and those of `enum insn_kind`. */
enum isa { ISA_X86_64, ISA_X86_32, ISA_X86_16, ISA_A64, ISA_A32, ISA_T32, ISA_COUNT };

enum insn_kind {
    INSN_PLAIN, /* execution goes on with the next instruction */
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
    /* These do not branch, but some trace units report them as if they did. */
    INSN_ISB,
    INSN_MEMORY_BARRIER,
    INSN_WAIT,
    INSN_TRANSACTION_START,
    INSN_SET_PAGE_TABLE,
    INSN_KIND_COUNT,
};

/* Sets of kinds, as bit masks for insn_is. */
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
    uint8_t kind; /* an enum insn_kind */
    bool conditional;
    bool switches_isa; /* a direct branch between A32 and T32 */
};

enum insn_status { INSN_OK, INSN_CUT_SHORT, INSN_INVALID };

/* Decodes the instruction at `address`, of whose bytes `size` are at hand. */
typedef enum insn_status insn_decoder(enum isa isa, uint64_t address, const uint8_t *code, size_t size,
                                      struct insn *insn);

/* The instruction sets that one processor can switch between. */
enum isa_family { ISA_FAMILY_UNKNOWN, ISA_FAMILY_X86, ISA_FAMILY_ARM };

struct instruction_set {
    const char *name;
    enum isa_family family;
    unsigned alignment_shift; /* log2 of the alignment of instructions */
    uint64_t address_mask;    /* a branch's target wraps around at this */
    insn_decoder *decode;
    int library_machine, library_mode; /* the two arguments that select this set in Zydis or in Capstone */
};

extern const struct instruction_set instruction_sets[ISA_COUNT];

static inline enum insn_status insn_decode(enum isa isa, uint64_t address, const uint8_t *code, size_t size,
                                           struct insn *insn)
{
    return instruction_sets[isa].decode(isa, address, code, size, insn);
}

static inline bool insn_is(unsigned kind, uint32_t set)
{
    return set >> kind & 1;
}

static inline unsigned isa_alignment_shift(enum isa isa)
{
    return instruction_sets[isa].alignment_shift;
}

static inline bool isa_is_aarch32(enum isa isa)
{
    return isa == ISA_A32 || isa == ISA_T32;
}

/* Where a direct branch that ends at `end` goes. */
static inline uint64_t isa_branch_target(enum isa isa, uint64_t end, int32_t displacement)
{
    return (end + (uint64_t)(int64_t)displacement) & instruction_sets[isa].address_mask;
}

static inline const char *isa_name(enum isa isa)
{
    return instruction_sets[isa].name;
}

const char *insn_kind_name(enum insn_kind kind, bool conditional);

/* Whether a whole instruction takes up another stack, as 64-bit code does that switches tasks. Epilogues that
 * copy the frame pointer do not count. */
bool insn_loads_stack_pointer(enum isa isa, const uint8_t *code, size_t size);

/* IT makes the next one to four T32 instructions conditional. The last begins at most this far after it. */
enum { T32_IT_REACH = 14 };

static inline bool t32_is_it(uint16_t half)
{
    return half >> 8 == 0xbf && (half & 15);
}

/* The rest is for this folder and its tests. */
insn_decoder arm_decode, x86_decode;

/* The two parts of x86_decode. The first returns false unless the instruction is a common 64-bit one. */
enum { X86_COMMON_READ_SIZE = 16 };
bool x86_decode_common(const uint8_t code[X86_COMMON_READ_SIZE], struct insn *insn);
enum insn_status x86_decode_any(enum isa isa, const uint8_t *code, size_t size, struct insn *insn);

/* Whether the T32 instruction that starts with this halfword has a second one. */
static inline bool t32_is_wide(uint16_t first)
{
    return first >= 0xe800;
}
