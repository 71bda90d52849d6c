#include "isa/x86.h"

#include <Zydis/Zydis.h>

static void open_decoder(ZydisDecoder *decoder, enum isa isa)
{
    if (isa == ISA_X86_64)
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    else if (isa == ISA_X86_32)
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
    else
        ZydisDecoderInit(decoder, ZYDIS_MACHINE_MODE_LEGACY_16, ZYDIS_STACK_WIDTH_16);
}

static enum insn_kind kind_of(const ZydisDecodedInstruction *decoded)
{
    bool far = decoded->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR;
    bool relative = decoded->raw.imm[0].is_relative;
    switch (decoded->mnemonic) {
    case ZYDIS_MNEMONIC_JMP: return far ? INSN_FAR_JUMP : relative ? INSN_JUMP : INSN_INDIRECT_JUMP;
    case ZYDIS_MNEMONIC_CALL: return far ? INSN_FAR_CALL : relative ? INSN_CALL : INSN_INDIRECT_CALL;
    case ZYDIS_MNEMONIC_RET: return far ? INSN_FAR_RETURN : INSN_RETURN;
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_VMCALL: return INSN_SYSTEM_CALL;
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_RSM:
    case ZYDIS_MNEMONIC_SYSEXIT:
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_UIRET:
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME: return INSN_SYSTEM_RETURN;
    case ZYDIS_MNEMONIC_XBEGIN: return INSN_PLAIN; /* its target is reached only by an abort */
    case ZYDIS_MNEMONIC_MOV:
        return decoded->opcode_map == ZYDIS_OPCODE_MAP_0F && decoded->opcode == 0x22 &&
                       decoded->raw.modrm.reg == 3
                   ? INSN_SET_PAGE_TABLE
                   : INSN_PLAIN;
    default: return relative ? INSN_JUMP : INSN_PLAIN;
    }
}

/* FRED's ERETU and ERETS, which Zydis 4.0 takes for a prefixed CLAC. */
static bool is_event_return(const uint8_t *code, size_t size)
{
    return size >= 4 && (load32(code) | 1) == 0xca010ff3;
}

enum insn_status x86_decode_known(enum isa isa, const uint8_t *code, size_t size, struct insn *insn)
{
    if (isa == ISA_X86_64 && is_event_return(code, size)) {
        *insn = (struct insn){.size = 4, .kind = INSN_SYSTEM_RETURN};
        return INSN_OK;
    }
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    open_decoder(&decoder, isa);
    ZyanStatus status = ZydisDecoderDecodeInstruction(&decoder, NULL, code, size, &decoded);
    if (ZYAN_FAILED(status))
        return status == ZYDIS_STATUS_NO_MORE_DATA ? INSN_CUT_SHORT : INSN_INVALID;
    *insn = (struct insn){.size = decoded.length, .kind = kind_of(&decoded)};
    if (insn_is(insn->kind, INSNS_DIRECT)) {
        insn->displacement = (int32_t)decoded.raw.imm[0].value.s;
        insn->conditional = insn->kind == INSN_JUMP && decoded.mnemonic != ZYDIS_MNEMONIC_JMP;
    }
    return INSN_OK;
}

enum insn_status x86_decode(enum isa isa, const uint8_t *code, size_t size, struct insn *insn)
{
    enum insn_status status = x86_decode_known(isa, code, size, insn);
    return status == INSN_INVALID && isa == ISA_X86_64 ? x86_decode_apx(code, size, insn) : status;
}

bool x86_format(enum isa isa, uint64_t address, const uint8_t *code, size_t size, char *text, size_t room)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisFormatter formatter;
    open_decoder(&decoder, isa);
    ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, ZYDIS_PADDING_DISABLED);
    return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &decoded, operands)) &&
           ZYAN_SUCCESS(ZydisFormatterFormatInstruction(
               &formatter, &decoded, operands, decoded.operand_count_visible, text, room, address, NULL));
}
