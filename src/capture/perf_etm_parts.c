#include "capture/perf_etm_parts.h"

enum { PADDING_LIMIT = 8 };

struct cutter {
    const struct aux_ring *ring;
    etm_parts *parts;
};

/* The last buffer that starts at or before an offset, or the first. */
static const struct aux_buffer *buffer_near(const struct aux_ring *ring, uint64_t offset)
{
    return ring->buffers.items + MAX(VEC_COUNT_UP_TO(&ring->buffers, offset, offset), 1) - 1;
}

static uint64_t end_of(const struct aux_buffer *buffer)
{
    return buffer->offset + MIN(buffer->size, ~buffer->offset);
}

/* The first bytes in a range that the buffers hold without a break. Its size is 0 if there are none. */
static struct etm_part first_part_in(const struct aux_ring *ring, struct aux_stretch stretch, uint64_t from,
                                     uint64_t to)
{
    struct etm_part part = {.stretch = stretch, .ring = ring};
    part.stretch.offset = from;
    part.stretch.size = 0;
    if (!ring->buffers.count)
        return part;
    const struct aux_buffer *buffer = buffer_near(ring, from), *last = VEC_LAST(&ring->buffers);
    while (buffer <= last && end_of(buffer) <= from)
        buffer++;
    if (buffer > last || buffer->offset >= to)
        return part;
    part.buffer = buffer;
    part.stretch.offset = MAX(from, buffer->offset);
    while (buffer < last && end_of(buffer) < to && buffer[1].offset == end_of(buffer))
        buffer++;
    part.stretch.size = MIN(to, end_of(buffer)) - part.stretch.offset;
    if (end_of(buffer) <= to && buffer < last && buffer[1].offset > end_of(buffer) && ring->is_snapshot)
        part.stretch.flags |= PERF_AUX_FLAG_TRUNCATED;
    return part;
}

static bool add_loss(const struct cutter *cutter, struct aux_stretch stretch, uint64_t offset)
{
    stretch.offset = offset;
    stretch.size = 0;
    stretch.flags |= PERF_AUX_FLAG_TRUNCATED;
    return cutter->ring->is_snapshot ||
           VEC_PUSH(cutter->parts, (struct etm_part){stretch, cutter->ring, NULL});
}

static bool add_announced(const struct cutter *cutter, struct aux_stretch stretch)
{
    uint64_t from = stretch.offset, to = from + MIN(stretch.size, ~from);
    if (from == to)
        return !(stretch.flags & PERF_AUX_FLAG_TRUNCATED) || add_loss(cutter, stretch, from);
    for (struct etm_part part; from < to; from = part.stretch.offset + part.stretch.size) {
        part = first_part_in(cutter->ring, stretch, from, to);
        if ((!part.stretch.size || part.stretch.offset > from) && !add_loss(cutter, stretch, from))
            return false;
        if (!part.stretch.size)
            break;
        if (!VEC_PUSH(cutter->parts, part))
            return false;
    }
    return true;
}

/* Trace whose record is missing. It is taken to be of the format and time of `next`. */
static bool add_unannounced(const struct cutter *cutter, struct aux_stretch next, uint64_t from, uint64_t to)
{
    next.flags &= AUX_FLAG_RAW_FORMAT;
    next.cpu = next.tid = -1;
    for (struct etm_part part; from < to; from = part.stretch.offset + part.stretch.size) {
        part = first_part_in(cutter->ring, next, from, to);
        if (!part.stretch.size)
            break;
        if (part.stretch.size >= PADDING_LIMIT && !VEC_PUSH(cutter->parts, part))
            return false;
    }
    return true;
}

bool etm_parts_add_ring(etm_parts *parts, const struct perf_aux *aux, const struct aux_ring *ring)
{
    const struct cutter cutter = {ring, parts};
    struct aux_stretch stretch = {.flags = ring->format};
    uint64_t covered = 0;
    VEC_EACH (announced, &ring->stretches) {
        stretch = *announced;
        /* Of a ring that overwrites itself, the record gives the end. */
        if (stretch.flags & PERF_AUX_FLAG_OVERWRITE) {
            stretch.size = MIN(stretch.size, stretch.offset);
            stretch.offset -= stretch.size;
        }
        /* Otherwise what lies between two stretches is a driver's padding. */
        if ((aux->has_lost_records && !add_unannounced(&cutter, stretch, covered, stretch.offset)) ||
            !add_announced(&cutter, stretch))
            return false;
        covered = MAX(covered, stretch.offset + stretch.size);
    }
    stretch.time = UINT64_MAX - 1;
    return add_unannounced(&cutter, stretch, covered, UINT64_MAX);
}

bool etm_part_visit(const struct etm_part *part, bool (*visit)(void *, struct extent, struct error *),
                    void *context, struct error *error)
{
    const struct aux_buffer *buffer = part->buffer;
    for (uint64_t done = 0; done < part->stretch.size; buffer++) {
        uint64_t within = part->stretch.offset + done - buffer->offset;
        struct extent extent = {done, MIN(buffer->size - within, part->stretch.size - done), buffer->file,
                                buffer->file_offset + within};
        if (!visit(context, extent, error))
            return false;
        done += extent.size;
    }
    return true;
}
