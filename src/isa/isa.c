#include "isa/isa.h"

#include "isa/arm.h"
#include "isa/x86.h"

enum insn_status insn_decode(enum isa isa, uint64_t address, const uint8_t *code, size_t size,
                             struct insn *insn)
{
    if (isa == ISA_X86_64 && size >= X86_COMMON_READ_SIZE && x86_decode_common(code, insn))
        return INSN_OK;
    if (isa < ISA_A64)
        return x86_decode(isa, code, size, insn);
    if (size < 2 || (size < 4 && (isa != ISA_T32 || t32_is_wide(load16(code)))))
        return INSN_CUT_SHORT;
    if (isa == ISA_A64)
        *insn = a64_decode(load32(code));
    else if (isa == ISA_A32)
        *insn = a32_decode(load32(code));
    else if (t32_is_wide(load16(code)))
        *insn = t32_decode_wide(load16(code), load16(code + 2), address);
    else
        *insn = t32_decode_narrow(load16(code));
    return INSN_OK;
}

const char *isa_name(enum isa isa)
{
    static const char *const names[] = {"x86-64", "x86-32", "x86-16", "a64", "a32", "t32"};
    return names[isa];
}

const char *insn_kind_name(enum insn_kind kind, bool conditional)
{
    static const char *const names[INSN_KIND_COUNT] = {
        [INSN_PLAIN] = "-",
        [INSN_JUMP] = "jump",
        [INSN_CALL] = "call",
        [INSN_INDIRECT_JUMP] = "ijump",
        [INSN_INDIRECT_CALL] = "icall",
        [INSN_RETURN] = "return",
        [INSN_FAR_JUMP] = "farjump",
        [INSN_FAR_CALL] = "farcall",
        [INSN_FAR_RETURN] = "farret",
        [INSN_SYSTEM_CALL] = "syscall",
        [INSN_SYSTEM_RETURN] = "sysret",
        [INSN_ISB] = "isb",
        [INSN_MEMORY_BARRIER] = "barrier",
        [INSN_WAIT] = "wait",
        [INSN_TRANSACTION_START] = "tstart",
        [INSN_SET_PAGE_TABLE] = "paging",
    };
    return kind == INSN_JUMP && conditional ? "cond" : names[kind];
}
