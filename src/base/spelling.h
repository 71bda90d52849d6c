/* Names as users type them. Only letters and digits count, in any case. */
#pragma once

#include "base/common.h"

bool spelling_is_same(const char *a, const char *b);

/* Finds the known name that a wrong one was probably meant to be. */
struct near_miss {
    const char *wanted;
    const char *best; /* NULL while none is close */
    size_t distance;
};

/* The candidate may be NULL, and must outlive the search. */
void near_miss_consider(struct near_miss *near, const char *candidate);
