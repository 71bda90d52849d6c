/* A short capture could ask for much: many forks of a process with many mappings, say. Whatever can grow
 * faster than the capture is paid for from one budget, which grows with the capture's size as it was given.
 * The unit is a byte of memory; work that takes none costs about one for each few nanoseconds. */
#pragma once

#include "base/error.h"

enum { BUDGET_FREE_MIB = 512, BUDGET_PER_BYTE = 128 };

struct budget {
    uint64_t input_size, spent;
};

static inline bool budget_spend(struct budget *budget, uint64_t cost, struct error *error)
{
    budget->spent += cost;
    return budget->spent <= ((uint64_t)BUDGET_FREE_MIB << 20) + BUDGET_PER_BYTE * budget->input_size ||
           FAIL(error,
                "the capture has too many records, threads or mappings for its size: they need more than %d "
                "MiB "
                "plus %d times that size",
                BUDGET_FREE_MIB, BUDGET_PER_BYTE);
}
