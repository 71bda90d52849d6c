/* A repeatable stream of random numbers. */
#pragma once

#include "base/common.h"

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    uint64_t value = hash_mix(++random->state);
    value = hash_mix(value ^ value >> 29);
    return value ^ value >> 32;
}

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_next(random) % limit;
}
