/* What the fuzz targets share. A target is fuzz_NAME.c, which defines fuzz_one, beside seeds_NAME.py, which
 * makes its first inputs (see run.py). */
#pragma once

#include "base/cursor.h"

void fuzz_one(struct cursor input);

/* Ends the run with a finding, unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *what);

/* A target runs in an empty folder of its own. This writes a file there, with the folders on its path. */
void fuzz_write(const char *path, struct cursor bytes);
bool fuzz_try_write(const char *path, struct cursor bytes);

/* Takes a part that its 16-bit size precedes, or as much of it as there is. */
struct cursor fuzz_part(struct cursor *input);

/* The bytes as a string, to be freed. */
char *fuzz_text(struct cursor bytes);
