#include "isa/arm.h"

enum { SP = 13, LR = 14, PC = 15 };

/* The encodings that take the place of TST, TEQ, CMP and CMN without the S bit. */
static enum insn_kind miscellaneous_kind(uint32_t word)
{
    if (word & BIT(25))
        return bit_field(word, 27, 1) == 0x320f002 >> 1 ? INSN_WAIT : INSN_PLAIN;
    switch (bit_field(word, 22, 21) << 4 | bit_field(word, 7, 4)) {
    case 0x11: return (word & 15) == LR ? INSN_RETURN : INSN_INDIRECT_JUMP; /* BX */
    case 0x12: return INSN_INDIRECT_JUMP;                                   /* BXJ */
    case 0x13: return INSN_INDIRECT_CALL;                                   /* BLX */
    case 0x36: return INSN_SYSTEM_RETURN;                                   /* ERET */
    case 0x27:
    case 0x37: return INSN_SYSTEM_CALL; /* HVC, SMC */
    default: return INSN_PLAIN;
    }
}

static enum insn_kind data_processing_kind(uint32_t word)
{
    bool sets_flags = word & BIT(20);
    if (!(word & BIT(25)) && (word & 0x90) == 0x90)
        return INSN_PLAIN; /* multiplies and the extra loads and stores */
    if (bit_field(word, 24, 23) == 2)
        return sets_flags ? INSN_PLAIN : miscellaneous_kind(word);
    if (bit_field(word, 15, 12) != PC)
        return INSN_PLAIN;
    if (sets_flags)
        return INSN_SYSTEM_RETURN;
    return bit_field(word, 27, 0) == 0x1a0f00e ? INSN_RETURN : INSN_INDIRECT_JUMP; /* MOV PC, LR */
}

static enum insn_kind conditional_kind(uint32_t word)
{
    bool loads = word & BIT(20);
    bool from_stack = bit_field(word, 19, 16) == SP;
    switch (bit_field(word, 27, 25)) {
    case 0:
    case 1: return data_processing_kind(word);
    case 2:
    case 3: {
        bool media = (word & BIT(25)) && (word & BIT(4));
        if (media || !loads || (word & BIT(22)) || bit_field(word, 15, 12) != PC)
            return INSN_PLAIN;
        return from_stack && !(word & BIT(24)) ? INSN_RETURN : INSN_INDIRECT_JUMP;
    }
    case 4:
        if (!loads || !(word & BIT(PC)))
            return INSN_PLAIN;
        return word & BIT(22) ? INSN_SYSTEM_RETURN : from_stack ? INSN_RETURN : INSN_INDIRECT_JUMP;
    case 5: return word & BIT(24) ? INSN_CALL : INSN_JUMP;
    case 7: return word & BIT(24) ? INSN_SYSTEM_CALL : aarch32_coprocessor_kind(word);
    default: return INSN_PLAIN;
    }
}

struct insn a32_decode(uint32_t word)
{
    unsigned condition = word >> 28;
    struct insn insn = {.size = 4, .conditional = condition < 14};
    if (condition < 15) {
        insn.kind = conditional_kind(word);
    } else if (bit_field(word, 27, 25) == 5) {
        insn.kind = INSN_CALL; /* BLX, with a halfword bit in place of the link bit */
        insn.switches_isa = true;
        insn.displacement = word & BIT(24) ? 2 : 0;
    } else if (bit_field(word, 27, 25) == 4 && (word & BIT(20)) && !(word & BIT(22))) {
        insn.kind = INSN_SYSTEM_RETURN; /* RFE */
    } else if (bit_field(word, 27, 20) == 0x57) {
        insn.kind = aarch32_barrier_kind(bit_field(word, 7, 4));
    }
    if (insn_is(insn.kind, INSNS_DIRECT))
        insn.displacement += (int32_t)(4 * sign_extend(word, 24) + 4);
    return insn;
}
