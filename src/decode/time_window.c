#include "decode/time_window.h"

enum { PROBE_SPACING = 1 << 16 };

/* The time at the first seam after a position, or 0 if there is none nearby. */
static bool probe(struct decoder *decoder, const struct stream *stream, uint64_t position, uint64_t spacing,
                  uint64_t *time)
{
    struct flow_batch unused;
    enum decoder_result result = decoder_begin_within(decoder, stream, position, position + spacing);
    bool has_seam = result == DECODER_GOES_ON;
    if (has_seam && decoder->phase == DECODER_BETWEEN_SEGMENTS)
        result = decoder_next(decoder, &unused, 1);
    *time = has_seam ? decoder->context.time : 0;
    return result != DECODER_FAILED;
}

/* Narrows `before` and `after` to probed positions whose times lie before `time`, and at or after it. */
static bool bisect(struct decoder *decoder, const struct stream *stream, uint64_t time, uint64_t *before,
                   uint64_t *after)
{
    uint64_t spacing =
        decoder->engine->options->piece_size ? decoder->engine->options->piece_size : PROBE_SPACING;
    for (uint64_t low = 1, high = stream_size(stream) / spacing + 1; low < high;) {
        uint64_t middle = (low + high) / 2, tried = middle, found = 0;
        for (; !found && tried < high; tried++)
            if (!probe(decoder, stream, tried * spacing, spacing, &found))
                return false;
        if (found && found < time) {
            *before = (tried - 1) * spacing;
            low = tried;
        } else {
            *after = found ? (tried - 1) * spacing : *after;
            high = middle;
        }
    }
    return true;
}

static bool narrow(struct decoder *decoder, struct stream_range *range)
{
    const struct selection *selection = &decoder->engine->options->selection;
    uint64_t unused = 0;
    return (!selection->from || bisect(decoder, range->stream, selection->from, &range->start, &unused)) &&
           (!selection->until || bisect(decoder, range->stream, selection->until, &unused, &range->limit));
}

bool find_stream_ranges(const struct capture *capture, const struct decode_options *options,
                        stream_ranges *ranges, struct error *error)
{
    bool has_window = selection_has_window(&options->selection);
    if (!selection_check(&options->selection, capture, error))
        return false;
    AUTO(engine_free) struct engine engine = engine_make(capture, options, (struct detail){0});
    engine.is_large = false;
    struct decoder *decoder = has_window ? decoder_open(&engine) : NULL;
    VEC_EACH (stream, &capture->streams) {
        struct stream_range range = {*stream, 0, UINT64_MAX};
        if (!selection_has_stream(&options->selection, *stream) || (has_window && !(*stream)->has_clock))
            continue;
        if (has_window && (!decoder || !narrow(decoder, &range)))
            return FAIL(error, "%s", engine.error.message);
        if (range.start < range.limit && !VEC_PUSH(ranges, range))
            return FAIL_MEMORY(error);
    }
    return true;
}
