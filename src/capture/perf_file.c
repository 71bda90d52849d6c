#include "capture/perf_file.h"

#include <inttypes.h>

/* Small, as in most files each read is followed by trace that is skipped. */
enum { CHUNK_SIZE = 4096, MAX_ATTRS = 1 << 16 };

static bool add_attr(struct perf_file *perf, struct cursor attr_bytes, struct cursor ids, struct error *error)
{
    struct perf_event_attr attr = {0};
    memcpy(&attr, attr_bytes.at, MIN(cursor_left(&attr_bytes), sizeof attr));
    if (!VEC_PUSH(&perf->attrs,
                  (struct perf_attr){attr.type, attr.config, attr.sample_type, attr.sample_id_all}))
        return FAIL_MEMORY(error);
    perf->capture->is_emulated |= attr.sig_data == PERF_EMULATED_MARK;
    perf->has_times |= attr.sample_id_all && (attr.sample_type & PERF_SAMPLE_TIME);
    while (cursor_left(&ids) >= sizeof(uint64_t)) {
        uint64_t *index = map_at(&perf->attr_of_id, cursor_u64(&ids) & INT64_MAX);
        if (!index)
            return FAIL_MEMORY(error);
        *index = perf->attrs.count - 1;
    }
    return true;
}

static bool read_attrs(struct perf_file *perf, const struct perf_file_header *header, struct error *error)
{
    AUTO(buffer_free) struct buffer table = {0};
    AUTO(buffer_free) struct buffer ids = {0};
    if (header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct perf_section) ||
        header->attrs.size / header->attr_size > MAX_ATTRS)
        return FAIL(error, "%s: the header is damaged: its table of events has an impossible size",
                    perf->file->path);
    if (!file_read_into(perf->file, header->attrs.offset, header->attrs.size, &table, error))
        return false;
    for (struct cursor in = cursor_over(table.bytes, table.size); cursor_left(&in) >= header->attr_size;) {
        struct cursor attr = cursor_part(&in, header->attr_size - sizeof(struct perf_section));
        uint64_t offset = cursor_u64(&in), size = cursor_u64(&in);
        ids.size = 0;
        if (!file_read_into(perf->file, offset, size, &ids, error) ||
            !add_attr(perf, attr, cursor_over(ids.bytes, ids.size), error))
            return false;
    }
    return true;
}

static void read_features(struct perf_file *perf, const struct perf_file_header *header)
{
    struct error error;
    uint64_t entry_at = perf->end;
    for (unsigned feature = 0; feature < FEATURE_COUNT; feature++) {
        struct perf_section section;
        if (!(header->features[feature / 64] & BIT(feature % 64)))
            continue;
        if (entry_at + sizeof section > perf->file->size ||
            !file_read(perf->file, entry_at, &section, sizeof section, &error) ||
            !file_read_into(perf->file, section.offset, section.size, &perf->features[feature], &error)) {
            capture_warn(perf->capture,
                         "the end of the file is missing or damaged, so build ids may be unknown");
            return;
        }
        entry_at += sizeof section;
    }
}

static void warn_of_loss(struct perf_file *perf, const char *what, uint64_t offset)
{
    capture_warn(perf->capture, "the file is %s at offset %#" PRIx64 "; what lies before is used", what,
                 offset);
    perf->capture->is_incomplete = true;
}

bool perf_file_open(struct perf_file *perf, struct capture *capture, const struct file *file,
                    struct error *error)
{
    *perf = (struct perf_file){
        .capture = capture, .file = file, .next = PERF_PIPE_HEADER_SIZE, .end = file->size};
    struct perf_file_header header = {0};
    if (!file_read(file, 0, &header, MIN(sizeof header, file->size), error))
        return false;
    if (header.size == PERF_PIPE_HEADER_SIZE)
        return true;
    if (file->size < sizeof header || header.data.offset > file->size)
        return FAIL(error, "%s: the perf.data is cut short before its first record", file->path);
    perf->next = header.data.offset;
    if (header.data.size == 0) {
        capture_warn(capture, "the recorder did not finish the file; all that it wrote is used");
        capture->is_incomplete = true;
    } else if (header.data.size > file->size - header.data.offset) {
        warn_of_loss(perf, "cut short", file->size);
    } else {
        perf->end = header.data.offset + header.data.size;
        read_features(perf, &header);
    }
    return read_attrs(perf, &header, error);
}

void perf_file_close(struct perf_file *perf)
{
    for (unsigned feature = 0; feature < FEATURE_COUNT; feature++)
        buffer_free(&perf->features[feature]);
    buffer_free(&perf->chunk);
    map_free(&perf->attr_of_id);
    VEC_FREE(&perf->attrs);
}

const struct perf_attr *perf_file_attr_of_type(const struct perf_file *perf, uint64_t type)
{
    VEC_EACH (attr, &perf->attrs)
        if (attr->type == type)
            return attr;
    return NULL;
}

/* The next `size` bytes, which must be in the file. */
static const uint8_t *peek(struct perf_file *perf, size_t size, struct error *error)
{
    if (perf->next + size > perf->chunk_offset + perf->chunk.size) {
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
        return add_attr(perf, attr, in, error);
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

static void pass_payload(struct perf_file *perf, struct perf_record *record)
{
    struct cursor in = record->body;
    uint64_t size = record->type == RECORD_AUXTRACE ? cursor_u64(&in) : round_up(cursor_u32(&in), 8);
    record->payload_file = perf->file;
    record->payload_offset = perf->next;
    record->payload_size = MIN(size, perf->end - perf->next);
    perf->next += record->payload_size;
    if (record->payload_size < size && !perf->capture->is_incomplete)
        warn_of_loss(perf, "cut short", perf->end);
}

enum perf_read perf_file_next(struct perf_file *perf, struct perf_record *record, struct error *error)
{
    struct perf_event_header header = {0};
    uint64_t left = perf->end - perf->next;
    if (left == 0)
        return PERF_READ_END;
    const uint8_t *bytes = peek(perf, MIN(left, sizeof header), error);
    if (!bytes)
        return PERF_READ_FAILED;
    memcpy(&header, bytes, MIN(left, sizeof header));
    size_t size = header.size | (header.type >= RECORD_FIRST_PRIVATE ? (size_t)header.misc << 16 : 0);
    if (size < sizeof header || size > left) {
        if (size < sizeof header || !perf->capture->is_incomplete)
            warn_of_loss(perf, left >= sizeof header && size < sizeof header ? "damaged" : "cut short",
                         perf->next);
        return PERF_READ_END;
    }
    bytes = peek(perf, size, error);
    if (!bytes)
        return PERF_READ_FAILED;
    *record = (struct perf_record){
        .type = header.type,
        .misc = header.misc,
        .body = cursor_over(bytes + sizeof header, size - sizeof header),
        .offset = perf->next,
        .pid = -1,
        .tid = -1,
        .cpu = -1,
        .time = perf->has_times ? 0 : ++perf->record_count,
    };
    perf->next += size;
    if (header.type < RECORD_ATTR && header.type != PERF_RECORD_SAMPLE)
        read_sample_id(perf, record);
    if (header.type == RECORD_AUXTRACE || header.type == RECORD_TRACING_DATA)
        pass_payload(perf, record);
    return absorb_header_record(perf, record, error) ? PERF_READ_RECORD : PERF_READ_FAILED;
}
