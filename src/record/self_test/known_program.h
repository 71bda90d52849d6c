/* The program that the self-test traces (self_test.h). It is a few instructions in an ELF file of their own,
 * so that it runs the same way on every machine, with no libraries. Its branches follow a pseudo-random
 * number. It has direct, indirect and recursive calls, and system calls.
 *
 * What must have run is found by single-stepping it, which owes nothing to trace hardware or to our decoder.
 */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef VEC(uint64_t) address_list;

bool known_program_write(const char *path, struct error *error);

/* Runs the program, and appends the address of each instruction. */
bool known_program_step(const char *path, address_list *addresses, struct error *error);
