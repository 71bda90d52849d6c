/* The `itime` field, which shares out the time between two timestamps by instruction count, as timelines do.
 * It is known only at the later timestamp, so the text is held until then, with marks that say how far
 * execution has come. */
#pragma once

#include "base/output_file.h"
#include "decode/render.h"

/* Control codes that names never hold, and that are no field's marker. */
enum time_mark {
    TIME_MARK_FIELD = 0x10, /* stands for the time */
    TIME_MARK_ADVANCE,      /* these two stand for nothing */
    TIME_MARK_STOP,         /* tracing stopped here */
};

/* `ran` is the number of instructions since the mark before. */
void time_mark_add(struct buffer *text, enum time_mark mark, uint64_t ran);

/* Like render_streams or render_merged, on one thread, for a renderer whose text has such marks. */
bool render_with_times(const struct capture *capture, const struct decode_options *options,
                       const struct renderer *renderer, bool is_merged, struct output_file *output,
                       struct gap_log *gaps, struct error *error);
