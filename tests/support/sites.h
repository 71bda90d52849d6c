/* x86 code and Intel PT for it, with known counts. The code is a row of sites, and a trace visits them at
 * random:
 *
 *     +0 jz +4    +2 nop    +3 nop    +4 jmp *%rax    +6 padding */
#pragma once

#include "base/buffer.h"
#include "unspool/unspool.h"

enum { SITES_AT = 0x10000, SITE_SIZE = 8, SITE_COUNT = 64 };

struct visits {
    struct buffer trace;
    uint64_t instructions, branches;
    uint64_t conditions[SITE_COUNT][2];     /* by whether it was taken */
    uint64_t jumps[SITE_COUNT][SITE_COUNT]; /* the last one, whose target is unknown, is left out */
};

const uint8_t *sites_code(void);

/* Freed with visits_free. */
struct visits *visits_make(uint64_t seed, unsigned count);
void visits_free(struct visits *visits);

/* Of no trace if `visits` is NULL. */
struct unspool_capture *sites_open(const struct visits *visits);
