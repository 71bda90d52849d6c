#include "capture/doubts.h"

static bool can_use_clock(const struct capture *capture, const struct stream *stream)
{
    return capture->sideband.has_trace_clock && stream->has_clock;
}

static bool knows_threads(const struct capture *capture, const struct stream *stream)
{
    const struct sideband *sideband = &capture->sideband;
    return stream->tid >= 0 || stream->traces_threads || (sideband->trusts_hints && stream->hints.count) ||
           (sideband->has_switches && can_use_clock(capture, stream)) || sideband->thread_count <= 1;
}

static void warn_of_replacement(struct capture *capture)
{
    const struct replacement *first = &capture->sideband.first_replacement;
    uint64_t others = capture->sideband.replacement_count - 1;
    const char *owner = first->pid < 0 ? "the kernel" : capture_text(capture, "process %d", first->pid);
    capture_warn(capture,
                 "%s %s%s%s, but the trace has no clock that tells when, so what ran shortly before may be "
                 "decoded with the new code; record with timestamps",
                 owner, first->image ? "replaced code of " : "ran another program",
                 first->image ? first->image->name : "",
                 others ? capture_text(capture, " (one of %llu such changes)", others + 1ULL) : "");
}

void capture_warn_of_doubts(struct capture *capture)
{
    bool guesses_threads = false, lacks_clock = false;
    VEC_EACH (entry, &capture->streams) {
        const struct stream *stream = *entry;
        if (stream->space || stream->skip_reason || !stream_size(stream))
            continue;
        guesses_threads |= !knows_threads(capture, stream);
        lacks_clock |= !can_use_clock(capture, stream);
    }
    if (guesses_threads)
        capture_warn(capture,
                     "which thread ran on a CPU, and so which code, is only a guess: the trace has no "
                     "thread ids, and lacks timestamps or context switches; record with both, or with "
                     "--per-thread");
    if (lacks_clock && capture->sideband.replacement_count)
        warn_of_replacement(capture);
}
