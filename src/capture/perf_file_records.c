#include "capture/perf_file.h"

/* Small, as in most files each read is followed by trace that is skipped. */
enum { CHUNK_SIZE = 4096, HEADER_SIZE = sizeof(struct perf_event_header), MAX_UNPACKED_RECORD = 1 << 28 };

/* The next `size` bytes, which must be in the file. */
static const uint8_t *peek(struct perf_file *perf, size_t size, struct error *error)
{
    if (perf->next < perf->chunk_offset || perf->next + size > perf->chunk_offset + perf->chunk.size) {
        perf->chunk_offset = perf->next;
        perf->chunk.size = 0;
        if (!file_read_into(perf->file, perf->next, MIN(MAX(size, CHUNK_SIZE), perf->end - perf->next),
                            &perf->chunk, error))
            return NULL;
    }
    return perf->chunk.bytes + (perf->next - perf->chunk_offset);
}

/* Takes the sample_id off the end of a kernel's record. */
static void read_sample_id(const struct perf_file *perf, struct perf_record *record)
{
    const struct perf_attr *attr = perf->attrs.items;
    if (!attr || !attr->has_sample_id || cursor_left(&record->body) < sizeof(uint64_t))
        return;
    if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
        attr += map_get(&perf->attr_of_id, load64(record->body.end - sizeof(uint64_t)) & INT64_MAX);
    uint64_t fields = attr->sample_type & (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                           PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER);
    size_t size = count_bits(fields) * sizeof(uint64_t);
    if (size > cursor_left(&record->body))
        return;
    record->body.end -= size;
    struct cursor in = cursor_over(record->body.end, size);
    if (fields & PERF_SAMPLE_TID) {
        record->pid = (int32_t)cursor_u32(&in);
        record->tid = (int32_t)cursor_u32(&in);
    }
    if (fields & PERF_SAMPLE_TIME)
        record->time = cursor_u64(&in);
    cursor_take(&in, count_bits(fields & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)) * sizeof(uint64_t));
    if (fields & PERF_SAMPLE_CPU)
        record->cpu = (int32_t)cursor_u32(&in);
}

/* Pipe format has as records what a file has in its header. */
static bool absorb_header_record(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    struct cursor in = record->body;
    if (record->type == RECORD_ATTR && cursor_left(&in) >= PERF_ATTR_SIZE_VER0) {
        struct cursor attr = cursor_part(
            &in, MAX(load32(in.at + offsetof(struct perf_event_attr, size)), PERF_ATTR_SIZE_VER0));
        return perf_file_add_attr(perf, attr, in, error);
    }
    if (record->type == RECORD_FEATURE) {
        uint64_t feature = cursor_u64(&in);
        if (feature < FEATURE_COUNT)
            buffer_add(&perf->features[feature], in.at, cursor_left(&in));
    } else if (record->type == RECORD_BUILD_ID) {
        size_t header_size = sizeof(struct perf_event_header);
        buffer_add(&perf->features[FEATURE_BUILD_ID], in.at - header_size, header_size + cursor_left(&in));
    }
    return true;
}

/* simpleperf compresses the trace whenever it does the records, and perf never does. Nothing marks that. */
static bool unpack_trace(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    uint8_t start[PACKING_MAGIC_SIZE];
    if (!perf->unpacker || perf->features[FEATURE_COMPRESSED].size || record->payload_size < sizeof start)
        return true;
    if (!file_read(perf->file, record->payload_offset, start, sizeof start, error))
        return false;
    if (packing_of(start) != PACKING_ZSTD)
        return true;
    if (!perf->unpacked_trace)
        perf->unpacked_trace =
            capture_adopt_file(perf->capture, file_temporary(perf->file->path, error), error);
    struct file *to = perf->unpacked_trace;
    uint64_t offset = to ? to->size : 0;
    if (!to || !unpack_range(perf->capture, PACKING_ZSTD, perf->file, record->payload_offset,
                             record->payload_size, to, error))
        return false;
    record->payload_file = to;
    record->payload_offset = offset;
    record->payload_size = to->size - offset;
    return true;
}

static bool pass_payload(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    struct cursor in = record->body;
    uint64_t size = record->type == RECORD_AUXTRACE ? cursor_u64(&in) : round_up(cursor_u32(&in), 8);
    record->payload_offset = perf->next;
    record->payload_size = MIN(size, perf->end - perf->next);
    perf->next += record->payload_size;
    if (record->payload_size < size && !perf->capture->is_incomplete)
        perf_file_warn_of_loss(perf, "cut short", perf->end);
    return record->type != RECORD_AUXTRACE || unpack_trace(perf, record, error);
}

static size_t size_of_record(const uint8_t *bytes)
{
    struct perf_event_header header;
    memcpy(&header, bytes, sizeof header);
    return header.size | (header.type >= RECORD_FIRST_PRIVATE ? (size_t)header.misc << 16 : 0);
}

static struct perf_record record_of(struct perf_file *perf, const uint8_t *bytes, size_t size)
{
    struct cursor in = cursor_over(bytes, size);
    struct perf_record record = {.pid = -1, .tid = -1, .cpu = -1, .payload_file = perf->file};
    record.time = perf->has_times ? 0 : ++perf->record_count;
    record.type = cursor_u32(&in);
    record.misc = (uint16_t)cursor_u32(&in);
    record.body = in;
    if (record.type < RECORD_ATTR && record.type != PERF_RECORD_SAMPLE)
        read_sample_id(perf, &record);
    return record;
}

static enum perf_read next_in_file(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    if (perf->next == perf->end && perf->later.size) {
        perf->next = perf->later.offset;
        perf->end = perf->later.offset + perf->later.size;
        perf->later.size = 0;
    }
    uint64_t left = perf->end - perf->next;
    if (left == 0)
        return PERF_READ_END;
    const uint8_t *bytes = peek(perf, MIN(left, HEADER_SIZE), error);
    if (!bytes)
        return PERF_READ_FAILED;
    size_t size = left < HEADER_SIZE ? HEADER_SIZE : size_of_record(bytes);
    if (size < HEADER_SIZE || size > left) {
        if (size < HEADER_SIZE || !perf->capture->is_incomplete)
            perf_file_warn_of_loss(perf, size < HEADER_SIZE ? "damaged" : "cut short", perf->next);
        return PERF_READ_END;
    }
    if (!(bytes = peek(perf, size, error)))
        return PERF_READ_FAILED;
    *record = record_of(perf, bytes, size);
    perf->next += size;
    bool has_payload = record->type == RECORD_AUXTRACE || record->type == RECORD_TRACING_DATA;
    return !has_payload || pass_payload(perf, record, error) ? PERF_READ_RECORD : PERF_READ_FAILED;
}

/* Whether `size` bytes can be unpacked from the compressed records so far. */
static bool unpack_until(struct perf_file *perf, size_t size, bool *is_damaged)
{
    struct buffer *out = &perf->unpacked;
    struct error ignored;
    while (out->size - perf->unpacked_at < size && !*is_damaged) {
        out->size -= perf->unpacked_at;
        if (out->size)
            memmove(out->bytes, out->bytes + perf->unpacked_at, out->size);
        perf->unpacked_at = 0;
        size_t before = out->size;
        *is_damaged = !unpacker_step(perf->unpacker, &perf->packed_left, out, &ignored);
        if (out->size == before && !cursor_left(&perf->packed_left))
            return false;
    }
    return !*is_damaged;
}

/* A record may straddle compressed ones, so what has been unpacked may end within one. */
static bool next_unpacked(struct perf_file *perf, struct perf_record *record, bool *is_damaged)
{
    if (!perf->packed.size || !unpack_until(perf, HEADER_SIZE, is_damaged))
        return false;
    size_t size = size_of_record(perf->unpacked.bytes + perf->unpacked_at);
    *is_damaged = size < HEADER_SIZE || size > MAX_UNPACKED_RECORD;
    if (!unpack_until(perf, size, is_damaged))
        return false;
    *record = record_of(perf, perf->unpacked.bytes + perf->unpacked_at, size);
    perf->unpacked_at += size;
    return true;
}

static bool take_compressed(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    struct cursor in = record->body;
    if (record->type == RECORD_PADDED_COMPRESSED)
        in = cursor_part(&in, cursor_u64(&in));
    if (!perf->unpacker && !(perf->unpacker = unpacker_new(PACKING_ZSTD, error)))
        return false;
    perf->packed.size = 0;
    buffer_add(&perf->packed, in.at, cursor_left(&in));
    if (perf->packed.size)
        perf->packed_left = cursor_over(perf->packed.bytes, perf->packed.size);
    return !perf->packed.failed || FAIL_MEMORY(error);
}

static enum perf_read next_plain(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    bool is_damaged = false;
    while (!next_unpacked(perf, record, &is_damaged)) {
        perf->packed.size = 0;
        enum perf_read result = is_damaged ? PERF_READ_END : next_in_file(perf, record, error);
        if (is_damaged || (result == PERF_READ_END && perf->unpacked_at < perf->unpacked.size &&
                           !perf->capture->is_incomplete))
            perf_file_warn_of_loss(perf, "damaged in its compressed records", perf->next);
        if (result != PERF_READ_RECORD ||
            (record->type != RECORD_COMPRESSED && record->type != RECORD_PADDED_COMPRESSED))
            return result;
        if (!take_compressed(perf, record, error))
            return PERF_READ_FAILED;
    }
    return PERF_READ_RECORD;
}

enum perf_read perf_file_next(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    enum perf_read result;
    perf->split.size = 0;
    while ((result = next_plain(perf, record, error)) == PERF_READ_RECORD && record->type == RECORD_SPLIT)
        buffer_add(&perf->split, record->body.at, cursor_left(&record->body));
    if (result != PERF_READ_RECORD)
        return result;
    if (record->type == RECORD_SPLIT_END && perf->split.size >= HEADER_SIZE)
        *record = record_of(perf, perf->split.bytes, perf->split.size);
    bool ok = (!perf->split.failed || FAIL_MEMORY(error)) && absorb_header_record(perf, record, error);
    return ok ? PERF_READ_RECORD : PERF_READ_FAILED;
}
