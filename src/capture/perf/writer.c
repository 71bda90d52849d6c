#include "capture/perf/writer.h"

#include "base/file.h"
#include "base/output_file.h"
#include "base/vec.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { FLUSH_SIZE = 1 << 16, STRING_ALIGNMENT = 64 };

/* A trace reveals much of the data that a program handled, so only its owner may read it. */
enum { CAPTURE_MODE = 0600 };

struct sample_layout {
    uint64_t sample_type; /* 0 if records have no sample_id */
    uint64_t id;
};

struct perf_writer {
    char *path, old_path[PATH_MAX + sizeof ".old"], older_path[PATH_MAX + sizeof ".older"];
    bool is_regular, has_old, has_older;
    int descriptor;
    int failure; /* an errno */
    uint64_t written;
    struct buffer pending; /* bytes that are not yet written */
    size_t record_at;      /* in `pending`, of the record being built */
    struct perf_file_header header;
    struct buffer head; /* all that precedes the data section */
    const struct perf_tap *tap;
    VEC(struct sample_layout) layouts;
    struct buffer features[FEATURE_COUNT];
};

/* The PATH.old of an earlier recording is kept until this one has really begun. */
static void drop_older(struct perf_writer *writer)
{
    if (writer->has_older)
        unlink(writer->older_path);
    writer->has_older = false;
}

static void writer_free(struct perf_writer *writer)
{
    drop_older(writer);
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    for (size_t i = 0; i < FEATURE_COUNT; i++)
        buffer_free(&writer->features[i]);
    buffer_free(&writer->pending);
    buffer_free(&writer->head);
    VEC_FREE(&writer->layouts);
    free(writer->path);
    free(writer);
}

static void add_word(struct buffer *out, uint64_t word)
{
    buffer_add_number(out, word, 8);
}

static void write_bytes(struct perf_writer *writer, const void *bytes, size_t size)
{
    if (!writer->failure && !write_fully(writer->descriptor, bytes, size))
        writer->failure = errno;
    writer->written += size;
}

static void write_buffer(struct perf_writer *writer, const struct buffer *buffer)
{
    if (buffer->failed && !writer->failure)
        writer->failure = ENOMEM;
    write_bytes(writer, buffer->bytes, buffer->size);
}

static void write_pending(struct perf_writer *writer)
{
    if (writer->tap && !writer->pending.failed)
        writer->tap->take_records(writer->tap->state, cursor_over_buffer(&writer->pending),
                                  writer->layouts.items->sample_type);
    write_buffer(writer, &writer->pending);
    writer->pending.size = 0;
}

bool perf_writer_flush(struct perf_writer *writer, struct error *error)
{
    write_pending(writer);
    errno = writer->failure;
    if (writer->failure)
        return FAIL_ERRNO(error, "cannot write %s", writer->path);
    return !writer->tap || writer->tap->flush(writer->tap->state, writer, false, error);
}

void perf_writer_set_tap(struct perf_writer *writer, const struct perf_tap *tap)
{
    writer->tap = tap;
}

uint64_t perf_writer_size(const struct perf_writer *writer)
{
    return writer->written + writer->pending.size;
}

static bool open_output(struct perf_writer *writer, struct error *error)
{
    struct stat status;
    bool exists = stat(writer->path, &status) == 0;
    writer->is_regular = !exists || S_ISREG(status.st_mode);
    if (strcmp(writer->path, "-") == 0 || (exists && S_ISFIFO(status.st_mode)))
        return FAIL(error, "cannot write the capture to a pipe; name a file");
    snprintf(writer->old_path, sizeof writer->old_path, "%s.old", writer->path);
    bool must_keep = exists && writer->is_regular && status.st_size > 0;
    snprintf(writer->older_path, sizeof writer->older_path, "%s.older", writer->path);
    writer->has_older =
        must_keep && !path_is_folder(writer->old_path) &&
        renameat2(AT_FDCWD, writer->old_path, AT_FDCWD, writer->older_path, RENAME_NOREPLACE) == 0;
    if (must_keep && rename(writer->path, writer->old_path) != 0)
        return FAIL_ERRNO(error, "cannot keep %s as %s", writer->path, writer->old_path);
    writer->has_old = must_keep;
    writer->descriptor = open(
        writer->path, (writer->is_regular ? O_RDWR : O_WRONLY) | O_CREAT | O_TRUNC | O_CLOEXEC, CAPTURE_MODE);
    return writer->descriptor >= 0 || FAIL_ERRNO(error, "cannot create %s", writer->path);
}

/* Adds what precedes the data section: the header, each event's attr with the location of its ids, and the
 * ids. The feature that names the events repeats these. */
static void add_head(struct perf_writer *writer, const struct perf_writer_event *events, size_t count)
{
    struct perf_file_header *header = &writer->header;
    struct buffer *out = &writer->pending, *names = &writer->features[FEATURE_EVENT_NAMES];
    memcpy(header->magic, PERF_FILE_MAGIC, sizeof header->magic);
    header->size = sizeof *header;
    header->attr_size = events->attr->size + sizeof(struct perf_section);
    header->attrs = (struct perf_section){header->size, count * header->attr_size};
    struct perf_section ids = {header->attrs.offset + header->attrs.size, 0};
    header->data.offset = ids.offset;
    for (size_t i = 0; i < count; i++)
        header->data.offset += events[i].id_count * sizeof(uint64_t);
    buffer_add(out, header, sizeof *header);
    buffer_add_number(names, count, 4);
    buffer_add_number(names, events->attr->size, 4);
    for (size_t i = 0; i < count; i++) {
        const struct perf_event_attr *attr = events[i].attr;
        ids = (struct perf_section){ids.offset + ids.size, events[i].id_count * sizeof(uint64_t)};
        buffer_add(out, attr, attr->size);
        buffer_add(out, &ids, sizeof ids);
        buffer_add(names, attr, attr->size);
        buffer_add_number(names, events[i].id_count, 4);
        perf_add_string(names, events[i].name);
        buffer_add(names, events[i].ids, ids.size);
        struct sample_layout layout = {attr->sample_id_all ? attr->sample_type : 0, events[i].ids[0]};
        out->failed |= !VEC_PUSH(&writer->layouts, layout);
    }
    for (size_t i = 0; i < count; i++)
        buffer_add(out, events[i].ids, events[i].id_count * sizeof(uint64_t));
}

struct perf_writer *perf_writer_create(const char *path, const struct perf_writer_event *events, size_t count,
                                       struct error *error)
{
    struct perf_writer *writer = calloc(1, sizeof *writer);
    if (!or_memory_error(writer, error))
        return NULL;
    writer->descriptor = -1;
    writer->path = strdup(path);
    add_head(writer, events, count);
    buffer_add(&writer->head, writer->pending.bytes, writer->pending.size);
    if (or_memory_error(writer->path, error) && open_output(writer, error) &&
        perf_writer_flush(writer, error))
        return writer;
    perf_writer_abandon(writer);
    return NULL;
}

void perf_writer_add_raw(struct perf_writer *writer, const void *records, size_t size)
{
    buffer_add(&writer->pending, records, size);
    if (writer->pending.size >= FLUSH_SIZE)
        write_pending(writer);
}

struct buffer *perf_writer_begin_record(struct perf_writer *writer, uint32_t type, uint16_t misc)
{
    if (writer->pending.size >= FLUSH_SIZE)
        write_pending(writer);
    writer->record_at = writer->pending.size;
    buffer_add(&writer->pending, &(struct perf_event_header){type, misc, 0},
               sizeof(struct perf_event_header));
    return &writer->pending;
}

/* The fields come in the order that struct sample_id has in linux/perf_event.h. */
static void add_sample_id(struct buffer *out, struct sample_layout layout, const struct perf_origin *origin)
{
    const struct {
        uint64_t flag, value;
    } fields[] = {{PERF_SAMPLE_TID, (uint32_t)origin->pid | (uint64_t)origin->tid << 32},
                  {PERF_SAMPLE_TIME, origin->time},
                  {PERF_SAMPLE_ID, layout.id},
                  {PERF_SAMPLE_STREAM_ID, layout.id},
                  {PERF_SAMPLE_CPU, (uint32_t)origin->cpu},
                  {PERF_SAMPLE_IDENTIFIER, layout.id}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (layout.sample_type & fields[i].flag)
            add_word(out, fields[i].value);
}

uint64_t perf_writer_end_record(struct perf_writer *writer, const struct perf_origin *origin)
{
    struct buffer *out = &writer->pending;
    buffer_add_zeros(out, (writer->record_at - out->size) % 8);
    if (origin)
        add_sample_id(out, writer->layouts.items[origin->event], origin);
    uint16_t size = (uint16_t)(out->size - writer->record_at);
    if (size != out->size - writer->record_at && !writer->failure)
        writer->failure = EMSGSIZE;
    if (!out->failed)
        memcpy(out->bytes + writer->record_at + offsetof(struct perf_event_header, size), &size, sizeof size);
    return writer->written + writer->record_at;
}

/* The index is a count, followed by the location of each AUXTRACE record. */
static void add_to_index(struct buffer *index, struct perf_section record)
{
    if (!index->size)
        add_word(index, 0);
    buffer_add(index, &record, sizeof record);
    uint64_t count = index->size / sizeof record;
    if (!index->failed)
        memcpy(index->bytes, &count, sizeof count);
}

/* Returns the size of the trace, which must follow. */
static uint64_t add_trace_record(struct buffer *out, const struct perf_trace *trace)
{
    uint64_t size = trace->parts[0].iov_len + trace->parts[1].iov_len;
    const uint64_t words[] = {round_up(size, 8), trace->offset, trace->reference,
                              trace->ring | (uint64_t)trace->tid << 32, (uint32_t)trace->cpu};
    const struct perf_event_header header = {RECORD_AUXTRACE, 0, sizeof header + sizeof words};
    buffer_add(out, &header, sizeof header);
    buffer_add(out, words, sizeof words);
    return size;
}

void perf_add_trace(struct buffer *out, const struct perf_trace *trace)
{
    uint64_t size = add_trace_record(out, trace);
    for (size_t i = 0; i < COUNT_OF(trace->parts); i++)
        if (trace->parts[i].iov_len)
            buffer_add(out, trace->parts[i].iov_base, trace->parts[i].iov_len);
    buffer_add_zeros(out, round_up(size, 8) - size);
}

void perf_writer_add_trace(struct perf_writer *writer, const struct perf_trace *trace)
{
    uint64_t at = perf_writer_size(writer), size = add_trace_record(&writer->pending, trace);
    /* A recording into /dev/null may go on for ever, and so would its index. */
    if (writer->is_regular)
        add_to_index(&writer->features[FEATURE_AUXTRACE_INDEX],
                     (struct perf_section){at, perf_writer_size(writer) - at});
    if (writer->tap)
        writer->tap->take_trace(writer->tap->state, trace);
    write_pending(writer);
    for (size_t i = 0; i < COUNT_OF(trace->parts); i++)
        write_bytes(writer, trace->parts[i].iov_base, trace->parts[i].iov_len);
    write_bytes(writer, &(uint64_t){0}, round_up(size, 8) - size);
}

struct buffer *perf_writer_feature(struct perf_writer *writer, enum perf_feature feature)
{
    return &writer->features[feature];
}

static size_t padded_size(const char *text)
{
    return round_up(strlen(text) + 1, STRING_ALIGNMENT);
}

/* Adds a string with at least one NUL, padded to a multiple of `alignment`. */
static void add_padded(struct buffer *out, const char *text, size_t alignment)
{
    buffer_add_text(out, text);
    buffer_add_zeros(out, alignment - strlen(text) % alignment);
}

void perf_add_string(struct buffer *feature, const char *text)
{
    buffer_add_number(feature, padded_size(text), 4);
    add_padded(feature, text, STRING_ALIGNMENT);
}

void perf_writer_add_build_id(struct perf_writer *writer, const char *path, const struct build_id *id,
                              uint16_t mode)
{
    enum { FIXED_SIZE = 36, HOST_PID = -1 };
    struct buffer *out = &writer->features[FEATURE_BUILD_ID];
    struct perf_event_header header = {0, mode | MISC_BUILD_ID_SIZE, FIXED_SIZE + padded_size(path)};
    buffer_add(out, &header, sizeof header);
    buffer_add_number(out, (uint32_t)HOST_PID, 4);
    buffer_add(out, id->bytes, sizeof id->bytes);
    buffer_add_number(out, id->size, 4);
    add_padded(out, path, STRING_ALIGNMENT);
}

void perf_writer_describe(struct perf_writer *writer, const char *recorder, const char *architecture,
                          const char *const *command_line)
{
    struct buffer *features = writer->features;
    struct utsname host = {0};
    uname(&host);
    perf_add_string(&features[FEATURE_VERSION], recorder);
    perf_add_string(&features[FEATURE_HOSTNAME], host.nodename);
    perf_add_string(&features[FEATURE_OS_RELEASE], host.release);
    perf_add_string(&features[FEATURE_ARCH], architecture);
    size_t count = 0;
    while (command_line[count])
        count++;
    buffer_add_number(&features[FEATURE_COMMAND_LINE], count, 4);
    for (size_t i = 0; i < count; i++)
        perf_add_string(&features[FEATURE_COMMAND_LINE], command_line[i]);
}

/* Adds a table with the location of each feature but `omitted`, and notes them in the header. The table
 * follows the data section, and the features must follow it. */
static void add_feature_table(const struct perf_writer *writer, struct perf_file_header *header,
                              size_t omitted, struct buffer *out)
{
    struct perf_section section = {header->data.offset + header->data.size, 0};
    for (size_t i = 0; i < FEATURE_COUNT; i++)
        section.offset += writer->features[i].size && i != omitted ? sizeof section : 0;
    for (size_t i = 0; i < FEATURE_COUNT; i++) {
        if (!writer->features[i].size || i == omitted)
            continue;
        header->features[i / 64] |= BIT(i % 64);
        section = (struct perf_section){section.offset + section.size, writer->features[i].size};
        buffer_add(out, &section, sizeof section);
    }
}

static void write_features(struct perf_writer *writer)
{
    add_feature_table(writer, &writer->header, FEATURE_COUNT, &writer->pending);
    write_pending(writer);
    for (size_t i = 0; i < FEATURE_COUNT; i++)
        write_buffer(writer, &writer->features[i]);
}

void perf_writer_begin_copy(const struct perf_writer *writer, struct buffer *out)
{
    buffer_add(out, writer->head.bytes, writer->head.size);
    out->failed |= writer->head.failed;
}

/* The index is left out, because it holds offsets in the writer's own file. */
void perf_writer_end_copy(const struct perf_writer *writer, struct buffer *out)
{
    struct perf_file_header header = writer->header;
    header.data.size = out->size - header.data.offset;
    add_feature_table(writer, &header, FEATURE_AUXTRACE_INDEX, out);
    for (size_t i = 0; i < FEATURE_COUNT; i++)
        if (i != FEATURE_AUXTRACE_INDEX && writer->features[i].size)
            buffer_add(out, writer->features[i].bytes, writer->features[i].size);
    if (!out->failed)
        memcpy(out->bytes, &header, sizeof header);
}

/* The program that is recorded may clean its folder, as `git clean` does. A path that leads to the file all
 * the same is that of a descriptor. */
static bool restore_if_deleted(const struct perf_writer *writer, struct error *error)
{
    struct stat own, named;
    if (!writer->is_regular || fstat(writer->descriptor, &own) != 0 || own.st_nlink ||
        (stat(writer->path, &named) == 0 && named.st_dev == own.st_dev && named.st_ino == own.st_ino))
        return true;
    return copy_to_new_file(writer->descriptor, writer->path, CAPTURE_MODE) ||
           FAIL_ERRNO(error, "%s was deleted during the recording, and cannot be put back", writer->path);
}

bool perf_writer_finish(struct perf_writer *writer, struct error *error)
{
    struct perf_file_header *header = &writer->header;
    write_pending(writer);
    bool is_tapped = !writer->tap || writer->tap->flush(writer->tap->state, writer, true, error);
    writer->tap = NULL;
    bool has_all_records = !writer->failure;
    uint64_t data_end = writer->written;
    header->data.size = data_end - header->data.offset;
    write_features(writer);
    if (!writer->failure && pwrite(writer->descriptor, header, sizeof *header, 0) != sizeof *header)
        writer->failure = errno;
    /* If the header could not be updated, a reader would take the features for records, so they are
     * removed. */
    if (writer->failure && has_all_records && ftruncate(writer->descriptor, (off_t)data_end) != 0)
        writer->failure = errno;
    bool is_written = perf_writer_flush(writer, error) && restore_if_deleted(writer, error);
    writer_free(writer);
    return is_written && is_tapped;
}

void perf_writer_abandon(struct perf_writer *writer)
{
    if (writer->has_old)
        rename(writer->old_path, writer->path);
    else if (writer->is_regular && writer->descriptor >= 0)
        unlink(writer->path);
    if (writer->has_older)
        rename(writer->older_path, writer->old_path);
    writer->has_older = false;
    writer_free(writer);
}

static void add_pair(struct buffer *out, uint32_t first, uint32_t second)
{
    add_word(out, first | (uint64_t)second << 32);
}

void perf_record_time_conversion(struct perf_writer *writer, unsigned shift, uint64_t multiplier,
                                 uint64_t zero)
{
    const uint64_t words[] = {shift, multiplier, zero};
    buffer_add(perf_writer_begin_record(writer, RECORD_TIME_CONV, 0), words, sizeof words);
    perf_writer_end_record(writer, NULL);
}

void perf_record_pt_info(struct perf_writer *writer, const uint64_t words[PT_INFO_WORDS], const char *filter,
                         bool has_event_trace)
{
    struct buffer *out = perf_writer_begin_record(writer, RECORD_AUXTRACE_INFO, 0);
    add_word(out, AUXTRACE_INTEL_PT);
    buffer_add(out, words, PT_INFO_FILTER_LENGTH * sizeof *words);
    add_word(out, strlen(filter));
    if (filter[0])
        add_padded(out, filter, 8);
    add_word(out, has_event_trace);
    perf_writer_end_record(writer, NULL);
}

/* One CPU's block in CoreSight's AUXTRACE_INFO: a magic number, the CPU, a count, and that many values. */
static void add_unit(struct buffer *out, const struct perf_etm_unit *unit)
{
    enum etm_family family = unit->config.family;
    bool is_v4 = etm_is_v4_or_later(&unit->config);
    /* The record lists the registers in the order of enum etm_register. */
    unsigned first = is_v4 ? TRCCONFIGR : ETMCR;
    unsigned last = family == ETM_ETE ? TRCDEVARCH : is_v4 ? TRCAUTHSTATUS : ETMIDR;
    add_word(out, family == ETM_ETE ? ETM_INFO_ETE_MAGIC : is_v4 ? ETM_INFO_V4_MAGIC : ETM_INFO_V3_MAGIC);
    add_word(out, (uint64_t)unit->cpu);
    add_word(out, last - first + 1 + is_v4);
    for (unsigned i = first; i <= last; i++)
        add_word(out, unit->config.registers[i]);
    if (is_v4)
        add_word(out, (uint64_t)unit->timestamp_source);
}

void perf_record_etm_info(struct perf_writer *writer, unsigned version, uint32_t pmu_type, bool is_snapshot,
                          const struct perf_etm_unit *units, size_t count)
{
    struct buffer *out = perf_writer_begin_record(writer, RECORD_AUXTRACE_INFO, 0);
    add_word(out, AUXTRACE_CORESIGHT);
    add_word(out, version);
    add_pair(out, (uint32_t)count, pmu_type);
    add_word(out, is_snapshot);
    for (size_t i = 0; i < count; i++)
        add_unit(out, &units[i]);
    perf_writer_end_record(writer, NULL);
}

void perf_record_name(struct perf_writer *writer, const struct perf_origin *origin, const char *name,
                      bool by_exec)
{
    char cut[16] = {0}; /* the kernel's TASK_COMM_LEN */
    memcpy(cut, name, strnlen(name, sizeof cut - 1));
    struct buffer *out =
        perf_writer_begin_record(writer, PERF_RECORD_COMM, by_exec ? PERF_RECORD_MISC_COMM_EXEC : 0);
    add_pair(out, origin->pid, origin->tid);
    add_padded(out, cut, 8);
    perf_writer_end_record(writer, origin);
}

void perf_record_mapping(struct perf_writer *writer, const struct perf_origin *origin,
                         const struct perf_mapping *mapping)
{
    const struct build_id *id = &mapping->build_id;
    uint16_t mode = mapping->is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    struct buffer *out =
        perf_writer_begin_record(writer, PERF_RECORD_MMAP2, mode | (id->size ? MISC_MMAP_BUILD_ID : 0));
    add_pair(out, origin->pid, origin->tid);
    add_word(out, mapping->start);
    add_word(out, mapping->end - mapping->start);
    add_word(out, mapping->offset);
    if (id->size) {
        buffer_add_number(out, id->size, 4);
        buffer_add(out, id->bytes, sizeof id->bytes);
    } else {
        buffer_add_zeros(out, 16); /* the device and the inode */
        add_word(out, mapping->inode_generation);
    }
    add_pair(out, PROT_READ | PROT_EXEC, MAP_PRIVATE);
    add_padded(out, mapping->path, 8);
    perf_writer_end_record(writer, origin);
}

void perf_record_task(struct perf_writer *writer, const struct perf_origin *origin, uint32_t type,
                      uint16_t misc, int32_t parent_pid, int32_t parent_tid)
{
    struct buffer *out = perf_writer_begin_record(writer, type, misc);
    add_pair(out, origin->pid, parent_pid);
    add_pair(out, origin->tid, parent_tid);
    add_word(out, origin->time);
    perf_writer_end_record(writer, origin);
}

void perf_record_trace_start(struct perf_writer *writer, const struct perf_origin *origin)
{
    add_pair(perf_writer_begin_record(writer, PERF_RECORD_ITRACE_START, 0), origin->pid, origin->tid);
    perf_writer_end_record(writer, origin);
}

void perf_record_aux(struct perf_writer *writer, const struct perf_origin *origin, uint64_t offset,
                     uint64_t size, uint64_t flags)
{
    const uint64_t words[] = {offset, size, flags};
    buffer_add(perf_writer_begin_record(writer, PERF_RECORD_AUX, 0), words, sizeof words);
    perf_writer_end_record(writer, origin);
}
