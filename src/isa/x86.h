/* x86 instructions. Zydis decodes all of them; the ones that compilers mostly emit have a table of ours in
 * front of it, because a large program's decode is otherwise dominated by first visits to its code. */
#pragma once

#include "isa/isa.h"

enum { X86_COMMON_READ_SIZE = 16 };

enum insn_status x86_decode(enum isa isa, const uint8_t *code, size_t size, struct insn *insn);

/* Its two parts: what Zydis knows, and the newer 64-bit encodings. */
enum insn_status x86_decode_known(enum isa isa, const uint8_t *code, size_t size, struct insn *insn);
enum insn_status x86_decode_apx(const uint8_t *code, size_t size, struct insn *insn);

/* Decodes a common 64-bit instruction as x86_decode would; false for any other. */
bool x86_decode_common(const uint8_t code[X86_COMMON_READ_SIZE], struct insn *insn);

/* Intel syntax; false if the bytes are no instruction. */
bool x86_format(enum isa isa, uint64_t address, const uint8_t *code, size_t size, char *text, size_t room);
