#include "record/live/kept_trace.h"

#include "capture/perf/aux.h"
#include "proto/pt/packet.h"

static void take_records(void *state, struct cursor records, uint64_t sample_type)
{
    part_cutter_add_records(&((struct kept_trace *)state)->cutter, records, sample_type);
}

static void take_trace(void *state, const struct perf_trace *trace)
{
    part_cutter_add_trace(&((struct kept_trace *)state)->cutter, trace);
}

static bool note_writer(void *state, const struct perf_writer *writer, bool is_last, struct error *error)
{
    (void)error;
    ((struct kept_trace *)state)->writer = is_last ? NULL : writer;
    return true;
}

void kept_trace_open(struct kept_trace *kept)
{
    kept->tap = (struct perf_tap){kept, take_records, take_trace, note_writer};
}

/* Intel PT sends a PSB when it is first turned on, but need not when it is turned on again. It then begins
 * with a TIP.PGE that has a whole address, so all that a decoder lacks is a PSB+ that says that tracing is
 * off. */
static void add_sync_point(struct held_trace *ring)
{
    static const uint8_t rest[] = {PT_HEADER_MODE, 1 /* 64-bit code */, PT_HEADER_PSBEND & 0xff,
                                   PT_HEADER_PSBEND >> 8};
    struct buffer *bytes = &ring->bytes;
    size_t at = 0, added = PT_PSB_SIZE + sizeof rest;
    while (at < bytes->size && !bytes->bytes[at])
        at++;
    bool has_psb = bytes->size - at >= PT_PSB_SIZE && memcmp(bytes->bytes + at, pt_psb, PT_PSB_SIZE) == 0;
    if (has_psb || ring->trace.offset < added || !buffer_room(bytes, added))
        return;
    memmove(bytes->bytes + added, bytes->bytes, bytes->size);
    memcpy(bytes->bytes, pt_psb, PT_PSB_SIZE);
    memcpy(bytes->bytes + PT_PSB_SIZE, rest, sizeof rest);
    bytes->size += added;
    ring->trace.offset -= added;
}

static uint64_t count_losses(const struct record_log *log)
{
    enum { FLAGS_WORD = 2 };
    uint64_t losses = 0;
    VEC_EACH (record, &log->records)
        losses += (logged_word(log, record, FLAGS_WORD) & AUX_FLAGS_OF_LOSS) != 0;
    return losses;
}

bool kept_trace_take(struct kept_trace *kept, struct error *error)
{
    struct part_cutter *cutter = &kept->cutter;
    kept->capture.size = kept->bytes.size = 0;
    kept->ring_count = cutter->rings.count;
    kept->losses = count_losses(&cutter->aux_records);
    VEC_EACH (ring, &cutter->rings) {
        if (cutter->is_pt)
            add_sync_point(ring);
        if (kept->ring_count == 1)
            buffer_add(&kept->bytes, ring->bytes.bytes, ring->bytes.size);
    }
    part_cutter_cut(cutter, kept->writer, true, &kept->capture);
    return (!kept->capture.failed && !kept->bytes.failed) || FAIL_MEMORY(error);
}

void kept_trace_close(struct kept_trace *kept)
{
    part_cutter_free(&kept->cutter);
    buffer_free(&kept->capture);
    buffer_free(&kept->bytes);
}
