#include "decode/context.h"

static bool can_use_clock(const struct flow_context *context, const struct capture *capture)
{
    return capture->sideband.has_trace_clock && context->coarse_ticks;
}

static struct running_thread find_in_sideband(const struct flow_context *context,
                                              const struct capture *capture, const struct stream *stream,
                                              uint64_t position, uint64_t *window)
{
    int32_t tid = context->traced_tid >= 0 ? context->traced_tid : stream->tid;
    size_t passed = VEC_COUNT_UP_TO(&stream->aux_times, end, position);
    struct aux_time aux = passed < stream->aux_times.count
                              ? stream->aux_times.items[passed]
                              : (struct aux_time){.time = UINT64_MAX - 1, .tid = -1};
    bool has_clock = can_use_clock(context, capture);
    uint64_t time = has_clock ? time_from_ticks(&capture->time, context->coarse_ticks) : aux.time;
    struct running_thread thread =
        sideband_locate(&capture->sideband, tid >= 0 || has_clock ? tid : aux.tid, stream->cpu, time);
    if (thread.tid < 0 && aux.tid >= 0)
        thread = sideband_locate(&capture->sideband, aux.tid, stream->cpu, time);
    *window = thread_events_window(&capture->thread_events, &thread, time);
    if (!has_clock)
        thread.from = thread.until = 0; /* so it is looked up again at the next timestamp */
    return thread;
}

/* Any thread may have run unseen between two samples. So each segment is a window, numbered by its offset in
 * the one file that holds the samples of all streams. */
static uint64_t window_of_sample(const struct stream *stream, uint64_t position)
{
    size_t begun = VEC_COUNT_UP_TO(&stream->segments, start, position);
    return 1 + stream_file_offset(stream, stream->segments.items[begun - 1].start);
}

struct running_thread context_find_thread(const struct flow_context *context, const struct capture *capture,
                                          const struct stream *stream, uint64_t position, uint64_t *window)
{
    struct running_thread thread = {.space = stream->space,
                                    .until = UINT64_MAX,
                                    .tid = context->traced_tid >= 0 ? context->traced_tid : stream->tid};
    *window = 1;
    if (!stream->space)
        thread = find_in_sideband(context, capture, stream, position, window);
    if (stream->is_sampled)
        *window = window_of_sample(stream, position);
    if (stream->spaces && stream->spaces[context->space_choice])
        thread.space = stream->spaces[context->space_choice];
    return thread;
}

uint64_t context_window_of_restart(const struct flow_context *context, const struct stream *stream,
                                   uint64_t position, bool is_restarting)
{
    return context->window && !is_restarting ? context->window : 1 + stream_file_offset(stream, position);
}

bool context_passes_pause(const struct flow_context *context, const struct capture *capture,
                          const struct running_thread *thread, uint64_t window)
{
    unsigned uncompared_bits = thread->tid == context->thread.tid ? 0 : 32;
    enum pause_placing placing = capture->thread_events.pause_placing;
    bool is_placed =
        placing == PAUSES_BY_TIME ? can_use_clock(context, capture) : placing == PAUSES_BY_AUX_RECORD;
    return is_placed && context->window && (window ^ context->window) >> uncompared_bits;
}

bool context_is_outdated(const struct flow_context *context, const struct capture *capture)
{
    uint64_t time = time_from_ticks(&capture->time, context->coarse_ticks);
    return can_use_clock(context, capture) && (time < context->thread.from || time >= context->thread.until);
}

void context_find_quiet_ticks(const struct flow_context *context, const struct capture *capture,
                              uint64_t *from, uint64_t *until)
{
    bool is_known =
        can_use_clock(context, capture) && !capture->time.mask && !context_is_outdated(context, capture);
    *from = context->thread.from ? time_to_ticks(&capture->time, context->thread.from) : 0;
    *until = is_known ? time_to_ticks(&capture->time, context->thread.until) : 0;
}
