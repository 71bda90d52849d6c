/* What crosses between a caller and the library: errors, and structs that the two may know in different
 * sizes. */
#pragma once

#include "base/error.h"
#include "unspool/unspool.h"

/* These fill the caller's error, if there is one, and return false. */
PRINTF_LIKE(3)
bool api_refuse(struct unspool_error *error, enum unspool_error_code code, const char *format, ...);
bool api_fail(struct unspool_error *error, const struct error *cause);
bool api_lack_memory(struct unspool_error *error);

#define API_REQUIRE(error, condition) \
    ((condition) || (api_refuse(error, UNSPOOL_ERROR_ARGUMENT, "%s needs %s", __func__, #condition), false))

/* Copies a caller's options, which may be NULL, into ours. `name` is their type. */
bool api_take_options(void *ours, size_t our_size, const void *theirs, const char *name,
                      struct unspool_error *error);

bool api_check_flags(uint64_t flags, uint64_t known, struct unspool_error *error);

/* Copies a result to the caller; false if there is no room for any of it. */
static ALWAYS_INLINE bool api_give(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    if (!theirs || !their_size)
        return false;
    if (LIKELY(their_size == our_size)) {
        memcpy(theirs, ours, our_size);
    } else {
        memset(theirs, 0, their_size);
        memcpy(theirs, ours, MIN(their_size, our_size));
    }
    return true;
}
