#include "flow/index.h"

#include "base/pages.h"

enum { SMALL_FIRST_BITS = 12, LARGE_FIRST_BITS = 16 };

/* Two slots an item, and probes can run past the last by at most the number of items. */
static size_t reserved_size(uint32_t max_items)
{
    return (3 * (size_t)max_items + 1) * sizeof(uint32_t);
}

bool index_open(struct index *index, uint32_t max_items, bool large)
{
    *index = (struct index){
        .slots = pages_reserve(reserved_size(max_items), large),
        .max_items = max_items,
        .shift = 64 - (large ? LARGE_FIRST_BITS : SMALL_FIRST_BITS),
    };
    return index->slots;
}

void index_close(struct index *index)
{
    pages_release(index->slots, reserved_size(index->max_items));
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
    index->shift = MAX(index->shift - 1, 63 - highest_bit(index->max_items));
}
