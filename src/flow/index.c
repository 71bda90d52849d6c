#include "flow/index.h"

#include "base/pages.h"

enum { SMALL_FIRST_BITS = 12, LARGE_FIRST_BITS = 16, GROWTH_BITS = 1, MAX_BITS = 24 };

/* Probes can run past the last slot by at most the number of items. */
static const size_t reserved_size = 2 * sizeof(uint32_t) << MAX_BITS;

bool index_open(struct index *index, bool large)
{
    *index = (struct index){
        .slots = pages_reserve(reserved_size, large),
        .shift = 64 - (large ? LARGE_FIRST_BITS : SMALL_FIRST_BITS),
    };
    return index->slots;
}

void index_close(struct index *index)
{
    pages_release(index->slots, reserved_size);
}

void index_clear(struct index *index)
{
    size_t size = (UINT64_MAX >> index->shift) + 1;
    while (index->slots[size])
        size++;
    memset(index->slots, 0, size * sizeof *index->slots);
}

void index_enlarge(struct index *index)
{
    index_clear(index);
    index->shift = MAX(index->shift - GROWTH_BITS, 64 - MAX_BITS);
}
