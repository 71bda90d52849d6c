#include "isa/arm.h"

/* A branch whose word offset is in bits `high` to `low`. */
static struct insn direct(enum insn_kind kind, bool conditional, uint32_t word, unsigned high, unsigned low)
{
    int64_t words = sign_extend(bit_field(word, high, low), high - low + 1);
    return (struct insn){
        .size = 4, .kind = kind, .conditional = conditional, .displacement = (int32_t)(4 * words - 4)};
}

/* BR, BLR, RET, ERET and TEXIT, with or without pointer authentication. */
static enum insn_kind register_branch_kind(uint32_t word)
{
    if (bit_field(word, 20, 16) != 31 || bit_field(word, 15, 12) != 0)
        return INSN_PLAIN;
    switch (bit_field(word, 24, 21)) {
    case 0:
    case 8: return INSN_INDIRECT_JUMP;
    case 1:
    case 9: return INSN_INDIRECT_CALL;
    case 2: return INSN_RETURN;
    case 4:
    case 7: return INSN_SYSTEM_RETURN;
    default: return INSN_PLAIN;
    }
}

static enum insn_kind system_kind(uint32_t word)
{
    if (bit_field(word, 31, 21) == 0x6a0 && bit_field(word, 4, 2) == 0 && (word & 3))
        return INSN_SYSTEM_CALL; /* SVC, HVC, SMC */
    if (word >> 5 == 0xd5233060 >> 5)
        return INSN_TRANSACTION_START;
    if (word == 0xd503205f || word == 0xd503207f || word >> 6 == 0xd5031000 >> 6)
        return INSN_WAIT; /* WFE, WFI, and their forms with a timeout */
    if (word >> 12 == 0xd5033 && (word & 31) == 31)
        return aarch32_barrier_kind(bit_field(word, 7, 5));
    return INSN_PLAIN;
}

struct insn a64_decode(uint32_t word)
{
    struct insn insn = {.size = 4};
    if (bit_field(word, 28, 26) != 5)
        return insn;
    switch (bit_field(word, 31, 29)) {
    case 0: return direct(INSN_JUMP, false, word, 25, 0);
    case 4: return direct(INSN_CALL, false, word, 25, 0);
    case 1:
    case 5: return direct(INSN_JUMP, true, word, word & BIT(25) ? 18 : 23, 5); /* TBZ, CBZ */
    case 2:
        if (bit_field(word, 25, 24) == 0)
            return direct(INSN_JUMP, true, word, 23, 5); /* B.cond, BC.cond */
        if (bit_field(word, 25, 22) == 4 && (word & 31) == 31)
            insn.kind = INSN_RETURN; /* RETAASPPC, RETABSPPC */
        return insn;
    case 6: insn.kind = word & BIT(25) ? register_branch_kind(word) : system_kind(word); return insn;
    default: {
        /* Compare and branch. Bytes and halfwords exist only between two 32-bit registers. */
        unsigned form = bit_field(word, 15, 14);
        bool allocated = word & BIT(24) ? !(form & 1) : word & BIT(31) ? form == 0 : form != 1;
        return allocated && !(word & BIT(25)) ? direct(INSN_JUMP, true, word, 13, 5) : insn;
    }
    }
}
