/* Numbers as users write them. */
#pragma once

#include "base/common.h"

/* Decimal, or hex with 0x. The whole text must be the number. */
bool parse_number(const char *text, uint64_t *value);

/* A decimal number with ns, us, ms or s after it, or seconds if none. */
bool parse_duration(const char *text, uint64_t *nanoseconds);

struct number_text {
    char text[32];
};

/* With commas between the thousands. */
struct number_text number_grouped(uint64_t value);

/* The ending of a noun that follows a count. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Seconds, with nine decimals. */
struct number_text number_as_time(uint64_t nanoseconds);

/* To three or four digits, in the unit that suits it: "950ns", "12.3us", "1.50s". */
struct number_text number_as_duration(uint64_t nanoseconds);
