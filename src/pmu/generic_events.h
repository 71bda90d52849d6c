/* The events that the kernel names for every CPU, as perf spells them. */
#pragma once

#include "base/common.h"

struct generic_event {
    const char *name, *alias; /* the alias may be NULL */
    uint32_t type;
    uint64_t config;
    const char *description;
};

extern const struct generic_event generic_events[];
extern const size_t generic_event_count;

/* By name or alias, in any letter case; NULL if there is none. */
const struct generic_event *generic_event_named(const char *name);
