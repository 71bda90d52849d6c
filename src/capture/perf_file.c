#include "capture/perf_file.h"

#include <inttypes.h>
#include <time.h>

enum { MAX_ATTRS = 1 << 16 };

bool perf_file_add_attr(struct perf_file *perf, struct cursor attr_bytes, struct cursor ids,
                        struct error *error)
{
    struct perf_event_attr attr = {0};
    memcpy(&attr, attr_bytes.at, MIN(cursor_left(&attr_bytes), sizeof attr));
    if (!VEC_PUSH(&perf->attrs, (struct perf_attr){attr.type, attr.config, attr.sample_type,
                                                   attr.sample_id_all, attr.exclude_kernel}))
        return FAIL_MEMORY(error);
    perf->capture->is_emulated |= attr.sig_data == PERF_EMULATED_MARK;
    perf->has_times |= attr.sample_id_all && (attr.sample_type & PERF_SAMPLE_TIME);
    perf->has_monotonic_clock |= attr.use_clockid && attr.clockid == CLOCK_MONOTONIC;
    perf->samples_trace |= (attr.sample_type & PERF_SAMPLE_AUX) != 0;
    perf->capture->sideband.starts_at_exec |= attr.enable_on_exec;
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
            !perf_file_add_attr(perf, attr, cursor_over(ids.bytes, ids.size), error))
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
        if (feature == FEATURE_FIRST_RECORDS) {
            perf->later = (struct perf_section){perf->next, perf->end - perf->next};
            perf->next = section.offset;
            perf->end = section.offset + section.size;
        }
    }
}

void perf_file_warn_of_loss(struct perf_file *perf, const char *what, uint64_t offset)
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
        perf_file_warn_of_loss(perf, "cut short", file->size);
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
    buffer_free(&perf->packed);
    buffer_free(&perf->unpacked);
    buffer_free(&perf->split);
    unpacker_free(perf->unpacker);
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
