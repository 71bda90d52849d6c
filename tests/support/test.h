/* cmocka, with the headers that it needs before it. */
#pragma once

#include "base/common.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define TEST(name) static void name(void **unused __attribute__((unused)))

/* A repeatable stream of random numbers. */
struct random {
    uint64_t state;
};

uint64_t random_next(struct random *random);

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_next(random) % limit;
}
