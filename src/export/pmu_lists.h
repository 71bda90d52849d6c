/* Lists of PMU events and of cores, as a table for people or as JSON. */
#pragma once

#include "base/buffer.h"
#include "pmu/catalog.h"

/* Those whose name or description has every one of the words, in any letter case. */
struct event_search {
    const char *const *words;
    size_t count;
};

/* The events of the usual cores and, unless one was chosen, the generic ones and those of other PMUs. `found`
 * gets their number. */
bool event_list_add(const struct event_catalog *catalog, struct event_search search, bool is_json,
                    struct buffer *text, size_t *found, struct error *error);

/* All that are built in. */
bool core_list_add(bool is_json, struct buffer *text, struct error *error);
