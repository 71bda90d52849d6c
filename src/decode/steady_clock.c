#include "decode/steady_clock.h"

enum {
    SMALL_STEP = 100000, /* nanoseconds */
    PROBE_LEAD = 512,    /* bytes; from any nearer, a probe would decode the stretch that it is to skip */
    MAX_PROBES = 8,
};

static bool look_ahead(struct steady_clock *clock, struct time_probe *probe, const struct stream *stream,
                       uint64_t last_sync)
{
    while (clock->ahead_count && clock->ahead[0].position <= last_sync)
        memmove(clock->ahead, clock->ahead + 1, --clock->ahead_count * sizeof *clock->ahead);
    struct time_reading last = {.position = last_sync};
    if (clock->ahead_count)
        last = clock->ahead[clock->ahead_count - 1];
    for (unsigned probes = 1; clock->ahead_count < COUNT_OF(clock->ahead); probes++) {
        if (last.position != UINT64_MAX &&
            !time_probe_read(probe, stream, last.position + PROBE_LEAD, UINT64_MAX, &last))
            return false;
        if (last.time || last.position == UINT64_MAX || probes >= MAX_PROBES)
            clock->ahead[clock->ahead_count++] = last;
    }
    return true;
}

/* The next sync point may be the one that leapt, and any one of them may be damaged itself. */
static bool is_belied(const struct steady_clock *clock, uint64_t time)
{
    uint64_t later = MAX(clock->ahead[1].time, clock->ahead[2].time);
    later = later ? later : clock->ahead[0].time;
    return later && later >= clock->time && later + SMALL_STEP < time;
}

bool steady_clock_offer(struct steady_clock *clock, struct time_probe *probe, const struct stream *stream,
                        uint64_t last_sync, uint64_t time)
{
    bool is_leap = time > clock->time && time - clock->time > SMALL_STEP;
    bool is_fall = time < clock->time && clock->time - time > SMALL_STEP;
    if (is_leap && !look_ahead(clock, probe, stream, last_sync))
        return false;
    clock->stands_still = is_fall || (is_leap && is_belied(clock, time));
    if (!clock->stands_still)
        clock->time = MAX(clock->time, time);
    return true;
}
