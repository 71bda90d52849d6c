#include "isa/disassembler.h"

#include "isa/x86.h"

#include <capstone/capstone.h>
#include <pthread.h>
#include <stdio.h>

/* Capstone 4 fills global tables on first use, unguarded. */
static pthread_mutex_t capstone_lock = PTHREAD_MUTEX_INITIALIZER;

static bool format_arm(csh *handle, enum isa isa, uint64_t address, const uint8_t *code, size_t size,
                       char *text)
{
    cs_mode mode = isa == ISA_T32 ? CS_MODE_THUMB : CS_MODE_ARM;
    cs_insn *insn;
    if (!*handle && cs_open(isa == ISA_A64 ? CS_ARCH_ARM64 : CS_ARCH_ARM, mode, handle) != CS_ERR_OK)
        return false;
    if (cs_disasm(*handle, code, size, address, 1, &insn) != 1)
        return false;
    snprintf(text, DISASSEMBLY_SIZE, "%s%s%s", insn->mnemonic, insn->op_str[0] ? " " : "", insn->op_str);
    bool opens_it_block = isa == ISA_T32 && insn->id == ARM_INS_IT;
    cs_free(insn, 1);
    if (opens_it_block) /* the handle would put its conditions on whatever comes next */
        cs_close(handle);
    return true;
}

void disassemble(struct disassembler *disassembler, enum isa isa, uint64_t address, const uint8_t *code,
                 size_t size, char text[DISASSEMBLY_SIZE])
{
    bool known;
    if (isa < ISA_A64) {
        known = x86_format(isa, address, code, size, text, DISASSEMBLY_SIZE);
    } else {
        pthread_mutex_lock(&capstone_lock);
        known = format_arm(&disassembler->capstone[isa], isa, address, code, size, text);
        pthread_mutex_unlock(&capstone_lock);
    }
    for (size_t i = 0, length = 0; !known && i < size; i++)
        length += (size_t)snprintf(text + length, DISASSEMBLY_SIZE - length, i ? ", 0x%02x" : ".byte 0x%02x",
                                   code[i]);
}

void disassembler_close(struct disassembler *disassembler)
{
    for (unsigned isa = 0; isa < ISA_COUNT; isa++)
        if (disassembler->capstone[isa])
            cs_close(&disassembler->capstone[isa]);
}
