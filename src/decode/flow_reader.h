/* The ordered path for a consumer that keeps state, such as call stacks: it pulls batches, on its own thread.
 */
#pragma once

#include "decode/engine.h"
#include "decode/events.h"

enum flow_order {
    FLOW_BY_STREAM,
    /* Streams take turns, so that a thread that moves between CPUs is seen in order. Each turn opens with a
     * FLOW_STREAM event, and time never runs backwards. */
    FLOW_BY_TIME,
};

struct flow_reader;

/* Gaps come as events, and are also added to the log. */
struct flow_reader *flow_reader_open(const struct capture *capture, const struct decode_options *options,
                                     struct detail detail, enum flow_order order, struct gap_log *gaps,
                                     struct error *error);
void flow_reader_close(struct flow_reader *reader);

static inline void flow_reader_close_at(struct flow_reader **reader)
{
    flow_reader_close(*reader);
}

/* The next batch, valid until the next call; NULL at the end or after a failure. */
const struct flow_batch *flow_reader_next(struct flow_reader *reader);

/* After the last batch: whether that was the end. */
bool flow_reader_succeeded(const struct flow_reader *reader, struct error *error);
