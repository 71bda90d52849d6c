#include "isa/arm.h"

enum { SP = 13, LR = 14, PC = 15 };

/* Offsets count from the instruction's address plus 4. */
static struct insn direct(enum insn_kind kind, bool conditional, uint8_t size, int64_t halfwords)
{
    return (struct insn){.size = size,
                         .kind = kind,
                         .conditional = conditional,
                         .displacement = (int32_t)(2 * halfwords + 4 - size)};
}

static enum insn_kind narrow_kind(uint16_t half)
{
    unsigned source = bit_field(half, 6, 3);
    bool writes_pc = (half & 0x87) == 0x87;
    switch (half >> 8) {
    case 0x44: return writes_pc ? INSN_INDIRECT_JUMP : INSN_PLAIN;                               /* ADD */
    case 0x46: return !writes_pc ? INSN_PLAIN : source == LR ? INSN_RETURN : INSN_INDIRECT_JUMP; /* MOV */
    case 0x47: return half & 0x80 ? INSN_INDIRECT_CALL : source == LR ? INSN_RETURN : INSN_INDIRECT_JUMP;
    case 0xbd: return INSN_RETURN; /* POP */
    case 0xbf: return half == 0xbf20 || half == 0xbf30 ? INSN_WAIT : INSN_PLAIN;
    case 0xdf: return INSN_SYSTEM_CALL;
    default: return INSN_PLAIN;
    }
}

struct insn t32_decode_narrow(uint16_t half)
{
    if (half >> 12 == 0xd && bit_field(half, 11, 8) < 14)
        return direct(INSN_JUMP, true, 2, sign_extend(half, 8));
    if (half >> 12 == 0xe)
        return direct(INSN_JUMP, false, 2, sign_extend(half, 11));
    if (half >> 12 == 0xb && (half & 0x500) == 0x100) /* CBZ, CBNZ */
        return direct(INSN_JUMP, true, 2, (int64_t)(bit_field(half, 9, 9) << 5 | bit_field(half, 7, 3)));
    return (struct insn){.size = 2, .kind = narrow_kind(half)};
}

static enum insn_kind control_kind(uint16_t first, uint16_t second)
{
    switch (bit_field(first, 10, 4)) {
    case 0x3a: return second == 0x8002 || second == 0x8003 ? INSN_WAIT : INSN_PLAIN;
    case 0x3b: return aarch32_barrier_kind(bit_field(second, 7, 4));
    case 0x3c: return INSN_INDIRECT_JUMP; /* BXJ */
    case 0x3d: return INSN_SYSTEM_RETURN; /* SUBS PC, LR and ERET */
    case 0x7e:
    case 0x7f: return second & BIT(13) ? INSN_PLAIN : INSN_SYSTEM_CALL; /* UDF; HVC, SMC */
    default: return INSN_PLAIN;
    }
}

/* The low-overhead loops of Armv8.1-M: LE and LETP branch back, WLS and WLSTP forward. */
static struct insn loop_branch(uint16_t first, uint16_t second)
{
    int64_t distance = (int64_t)(bit_field(second, 10, 1) << 1 | bit_field(second, 11, 11));
    if (second >> 12 != 0xc || first > 0xf04f)
        return (struct insn){.size = 4};
    bool ends_loop = (first & 15) == PC && first < 0xf030;
    return direct(INSN_JUMP, true, 4, ends_loop ? -distance : distance);
}

static struct insn branch_or_control(uint16_t first, uint16_t second, uint64_t address)
{
    uint64_t sign = bit_field(first, 10, 10);
    uint64_t j1 = bit_field(second, 13, 13), j2 = bit_field(second, 11, 11), low = bit_field(second, 10, 0);
    bool links = second & BIT(14), stays_thumb = second & BIT(12);
    if (!links && !stays_thumb) {
        if (bit_field(first, 9, 6) >= 14)
            return (struct insn){.size = 4, .kind = control_kind(first, second)};
        uint64_t offset = sign << 19 | j2 << 18 | j1 << 17 | bit_field(first, 5, 0) << 11 | low;
        return direct(INSN_JUMP, true, 4, sign_extend(offset, 20));
    }
    if (!stays_thumb && (second & 1))
        return loop_branch(first, second);
    uint64_t offset = sign << 23 | (uint64_t)(j1 == sign) << 22 | (uint64_t)(j2 == sign) << 21 |
                      bit_field(first, 9, 0) << 11 | low;
    struct insn insn = direct(links ? INSN_CALL : INSN_JUMP, false, 4, sign_extend(offset, 24));
    insn.switches_isa = !stays_thumb;
    if (insn.switches_isa)
        insn.displacement -= (int32_t)(address & 2);
    return insn;
}

static enum insn_kind load_kind(uint16_t first, uint16_t second)
{
    bool from_stack = (first & 15) == SP;
    switch (first >> 4) {
    case 0xe81:
    case 0xe83:
    case 0xe99:
    case 0xe9b: return INSN_SYSTEM_RETURN; /* RFE */
    case 0xe89:
    case 0xe8b:
    case 0xe91:
    case 0xe93: return !(second & BIT(PC)) ? INSN_PLAIN : from_stack ? INSN_RETURN : INSN_INDIRECT_JUMP;
    case 0xe8d: return second >> 5 == 0xf000 >> 5 ? INSN_INDIRECT_JUMP : INSN_PLAIN; /* TBB, TBH */
    case 0xf85:
    case 0xf8d:
        if (second >> 12 != PC)
            return INSN_PLAIN;
        return first == 0xf85d && bit_field(second, 11, 8) == 0xb ? INSN_RETURN : INSN_INDIRECT_JUMP;
    case 0xee0: return aarch32_coprocessor_kind((uint32_t)first << 16 | second);
    default: return INSN_PLAIN;
    }
}

struct insn t32_decode_wide(uint16_t first, uint16_t second, uint64_t address)
{
    if (first >> 11 == 0x1e && (second & BIT(15)))
        return branch_or_control(first, second, address);
    return (struct insn){.size = 4, .kind = load_kind(first, second)};
}
