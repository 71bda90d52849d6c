/* A hash index over a dense array. It holds the items' numbers, from 1, and probes linearly without wrapping.
 * Keeping the items apart leaves them in order of first use, which is close to their order of use. */
#pragma once

#include "base/common.h"

struct index {
    uint32_t *slots;
    unsigned shift; /* a hash shifted right by this is the first slot to try */
    uint32_t max_items;
};

/* `max_items` is a power of two. */
bool index_open(struct index *index, uint32_t max_items, bool large);
void index_close(struct index *index);
void index_clear(struct index *index);

static inline uint32_t *index_first(const struct index *index, uint64_t hash)
{
    return index->slots + (hash >> index->shift);
}

static inline void index_insert(struct index *index, uint64_t hash, uint32_t item)
{
    uint32_t *slot = index_first(index, hash);
    while (*slot)
        slot++;
    *slot = item;
}

/* A collision costs a mispredicted branch, so the index is kept sparse until cache misses cost more. */
static inline bool index_is_crowded(const struct index *index, size_t item_count)
{
    size_t slot_count = UINT64_MAX >> index->shift;
    return item_count > slot_count / (slot_count < BIT(17) ? 4 : 2);
}

/* Empties and enlarges the index; the caller inserts the items again. */
void index_enlarge(struct index *index);
