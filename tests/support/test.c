#include "support/test.h"

uint64_t random_next(struct random *random)
{
    uint64_t value = hash_mix(++random->state);
    value = hash_mix(value ^ value >> 29);
    return value ^ value >> 32;
}
