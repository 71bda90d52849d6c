/* A stream's time for merging, which never runs backwards. So that one damaged timestamp does not put the
 * whole rest of the stream in the future, a leap is believed only if later sync points bear it out. */
#pragma once

#include "decode/time_probe.h"

struct steady_clock {
    uint64_t time;
    bool stands_still; /* the last time offered was set aside */
    struct time_reading ahead[3];
    unsigned ahead_count;
};

/* Offers the time that the trace gives in the stretch that began at `last_sync`. */
bool steady_clock_offer(struct steady_clock *clock, struct time_probe *probe, const struct stream *stream,
                        uint64_t last_sync, uint64_t time);
