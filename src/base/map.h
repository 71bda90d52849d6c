/* A hash map from 64-bit keys to 64-bit values. A zeroed map is empty, and an absent key reads as 0. */
#pragma once

#include "base/common.h"

struct map_slot {
    uint64_t key_plus_one; /* 0 in a free slot, so UINT64_MAX is no key */
    uint64_t value;
};

struct map {
    struct map_slot *slots;
    size_t count, room;
};

uint64_t map_get(const struct map *map, uint64_t key);

/* The key's value, added as 0 if absent; NULL if memory ran out. Valid until the next call. */
uint64_t *map_at(struct map *map, uint64_t key);

static inline bool map_add(struct map *map, uint64_t key, uint64_t amount)
{
    uint64_t *value = map_at(map, key);
    if (value)
        *value += amount;
    return value;
}

/* Visits the slots that are in use, in no particular order. */
// NOLINTBEGIN(bugprone-macro-parentheses): `slot` is declared
#define MAP_EACH(slot, map)                                                                         \
    for (const struct map_slot *slot = (map)->slots; (slot) && (slot) < (map)->slots + (map)->room; \
         (slot)++)                                                                                  \
        if ((slot)->key_plus_one)

// NOLINTEND(bugprone-macro-parentheses)

static inline uint64_t map_slot_key(const struct map_slot *slot)
{
    return slot->key_plus_one - 1;
}

void map_free(struct map *map);

/* A key for a string. Different strings may share one, so the caller compares and tries the next key. */
uint64_t map_key_of_string(const char *string);
