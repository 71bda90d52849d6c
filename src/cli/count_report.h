/* What `count` found, as a table for people or as JSON. */
#pragma once

#include "base/buffer.h"
#include "cli/counted_events.h"

void count_report_add(struct buffer *text, const struct counted_events *events, bool is_json);
