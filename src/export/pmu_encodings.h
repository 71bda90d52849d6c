/* What PMU events come to in registers and in a perf_event_attr, for people or as JSON. */
#pragma once

#include "base/buffer.h"
#include "pmu/encoding.h"

/* `specs` end with NULL. */
bool pmu_encodings_add(struct event_catalog *catalog, const char *const *specs, bool is_json,
                       struct buffer *text, struct error *error);
