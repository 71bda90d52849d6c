#include "isa/isa.h"

#include <Zydis/Zydis.h>
#include <capstone/capstone.h>

const struct instruction_set instruction_sets[ISA_COUNT] = {
    [ISA_X86_64] = {"x86-64", ISA_FAMILY_X86, 0, UINT64_MAX, x86_decode, ZYDIS_MACHINE_MODE_LONG_64,
                    ZYDIS_STACK_WIDTH_64},
    [ISA_X86_32] = {"x86-32", ISA_FAMILY_X86, 0, UINT32_MAX, x86_decode, ZYDIS_MACHINE_MODE_LEGACY_32,
                    ZYDIS_STACK_WIDTH_32},
    [ISA_X86_16] = {"x86-16", ISA_FAMILY_X86, 0, UINT32_MAX, x86_decode, ZYDIS_MACHINE_MODE_LEGACY_16,
                    ZYDIS_STACK_WIDTH_16},
    [ISA_A64] = {"a64", ISA_FAMILY_ARM, 2, UINT64_MAX, arm_decode, CS_ARCH_ARM64, CS_MODE_ARM},
    [ISA_A32] = {"a32", ISA_FAMILY_ARM, 2, UINT32_MAX, arm_decode, CS_ARCH_ARM, CS_MODE_ARM},
    [ISA_T32] = {"t32", ISA_FAMILY_ARM, 1, UINT32_MAX, arm_decode, CS_ARCH_ARM, CS_MODE_THUMB},
};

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

bool insn_loads_stack_pointer(enum isa isa, const uint8_t *code, size_t size)
{
    enum { X86_RSP = 4, X86_REGISTER_FORM = 3, A64_FRAME_POINTER = 29 };
    if (isa == ISA_X86_64) /* mov rsp, [memory] */
        return size > 2 && (code[0] & 0xfc) == 0x48 && code[1] == 0x8b && (code[2] >> 3 & 7) == X86_RSP &&
               code[2] >> 6 != X86_REGISTER_FORM;
    /* mov sp, xN */
    return isa == ISA_A64 && (load32(code) & 0xfffffc1f) == 0x9100001f &&
           bit_field(load32(code), 9, 5) < A64_FRAME_POINTER;
}
