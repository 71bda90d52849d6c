#include "record/live/record_log.h"

/* What is worked out before anything is forgotten. The first three are by the id of a thread or process. */
struct survey {
    struct map exit_times;  /* of the threads that ended long enough ago, and whose id was not used again */
    struct map exec_times;  /* likewise long enough ago */
    struct map uses;        /* enum use */
    struct map last_of_key; /* 1 + the index of the latest old record with some key */
    bool failed;
};

enum use { USE_PROCESS = 1, USE_AS_PARENT = 2, USE_FORKING_THREAD = 4 };

/* The ids that a record is about. Some types have them in their body, and those may differ from the ids of
 * the thread that caused the record. */
struct subject {
    uint32_t pid, tid, parent_pid, parent_tid;
};

void record_log_add(struct record_log *log, const struct perf_record *fields, struct cursor bytes,
                    uint64_t part)
{
    struct logged_record record = {*fields, log->bytes.size, cursor_left(&bytes), .part = part};
    buffer_add(&log->bytes, bytes.at, record.size);
    log->bytes.failed = log->bytes.failed || !VEC_PUSH(&log->records, record);
}

static struct subject subject_of(const struct record_log *log, const struct logged_record *record)
{
    uint64_t first = logged_word(log, record, 0), second = logged_word(log, record, 1);
    switch (record->fields.type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT: return (struct subject){first, second, first >> 32, second >> 32};
    case PERF_RECORD_COMM:
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_ITRACE_START: return (struct subject){first, .tid = first >> 32};
    default: return (struct subject){record->fields.pid, .tid = record->fields.tid};
    }
}

static bool is_exec(const struct logged_record *record)
{
    return record->fields.type == PERF_RECORD_COMM && (record->fields.misc & PERF_RECORD_MISC_COMM_EXEC);
}

static bool is_of_kernel(const struct logged_record *record)
{
    unsigned mode = record->fields.misc & PERF_RECORD_MISC_CPUMODE_MASK;
    return mode == PERF_RECORD_MISC_KERNEL || record->fields.type == PERF_RECORD_KSYMBOL;
}

static void set_value(struct survey *survey, struct map *map, uint32_t id, uint64_t value)
{
    uint64_t *slot = map_at(map, id);
    survey->failed |= !slot;
    if (slot)
        *slot = value;
}

/* Returns whether the use is new. */
static bool add_use(struct survey *survey, uint32_t id, enum use use)
{
    uint64_t old = map_get(&survey->uses, id);
    set_value(survey, &survey->uses, id, old | use);
    return !(old & use) && !survey->failed;
}

/* Times are stored with 1 added, because they may be 0. */
static void find_ends(struct survey *survey, const struct record_log *log, uint64_t part)
{
    VEC_EACH (record, &log->records)
        if (record->part < part && (record->fields.type == PERF_RECORD_EXIT || is_exec(record)))
            set_value(survey, is_exec(record) ? &survey->exec_times : &survey->exit_times,
                      subject_of(log, record).tid, record->fields.time + 1);
    VEC_EACH (record, &log->records) {
        uint32_t tid = subject_of(log, record).tid;
        uint64_t exit_time = map_get(&survey->exit_times, tid);
        if ((record->fields.type == PERF_RECORD_FORK || is_exec(record)) && exit_time &&
            exit_time <= record->fields.time)
            set_value(survey, &survey->exit_times, tid, 0);
    }
}

/* A process is needed while one of its threads lives, or a child that still has the code that it inherited.
 */
static void find_uses(struct survey *survey, const struct record_log *log)
{
    VEC_EACH (record, &log->records) {
        struct subject subject = subject_of(log, record);
        bool shows_life = record->fields.type == PERF_RECORD_FORK || record->fields.type == PERF_RECORD_COMM;
        if (shows_life && !map_get(&survey->exit_times, subject.tid))
            add_use(survey, subject.pid, USE_PROCESS);
    }
    for (bool has_news = true; has_news;) {
        has_news = false;
        for (size_t i = log->records.count; i--;) {
            const struct logged_record *record = &log->records.items[i];
            struct subject child = subject_of(log, record);
            if (record->fields.type != PERF_RECORD_FORK || child.pid != child.tid ||
                !(map_get(&survey->uses, child.pid) & USE_PROCESS) ||
                map_get(&survey->exec_times, child.pid) > record->fields.time)
                continue;
            has_news |= add_use(survey, child.parent_pid, USE_PROCESS);
            add_use(survey, child.parent_pid, USE_AS_PARENT);
            add_use(survey, child.parent_tid, USE_FORKING_THREAD);
        }
    }
}

/* Drops either this record or the last one that has the same key, whichever is the older. */
static void keep_latest(struct survey *survey, struct record_log *log, struct logged_record *record,
                        uint64_t owner, uint64_t address, uint64_t size)
{
    uint64_t *last =
        map_at_key(&survey->last_of_key, KEY_OF(NULL, record->fields.type, owner, address, size));
    struct logged_record *other = last && *last ? &log->records.items[*last - 1] : NULL;
    if (other)
        (other->fields.time > record->fields.time ? record : other)->is_dropped = true;
    if (last && !record->is_dropped)
        *last = (uint64_t)(record - log->records.items) + 1;
}

static void judge_code(struct survey *survey, struct record_log *log, struct logged_record *record)
{
    uint32_t type = record->fields.type, owner = is_of_kernel(record) ? 0 : subject_of(log, record).pid;
    bool is_mapping = type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2;
    uint64_t use = owner ? map_get(&survey->uses, owner) : USE_PROCESS;
    record->is_dropped = !(use & USE_PROCESS);
    /* A child may have inherited the code that its parent later replaced. */
    if (!record->is_dropped && !(use & USE_AS_PARENT))
        keep_latest(survey, log, record, owner, logged_word(log, record, is_mapping),
                    is_mapping ? logged_word(log, record, 2) : (uint32_t)logged_word(log, record, 1));
}

static void judge_thread(struct survey *survey, struct record_log *log, struct logged_record *record)
{
    struct subject subject = subject_of(log, record);
    bool is_over = subject.tid != subject.pid && map_get(&survey->exit_times, subject.tid) &&
                   !(map_get(&survey->uses, subject.tid) & USE_FORKING_THREAD);
    record->is_dropped = is_over || !(map_get(&survey->uses, subject.pid) & USE_PROCESS);
    if (!record->is_dropped && record->fields.type == PERF_RECORD_COMM && !is_exec(record))
        keep_latest(survey, log, record, subject.tid, 0, 0);
}

static void judge(struct survey *survey, struct record_log *log, struct logged_record *record)
{
    const struct perf_record *fields = &record->fields;
    switch (fields->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_TEXT_POKE:
    case PERF_RECORD_KSYMBOL: judge_code(survey, log, record); break;
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT: judge_thread(survey, log, record); break;
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
    case RECORD_HW_ID:
        keep_latest(survey, log, record, (uint32_t)fields->cpu, fields->misc & PERF_RECORD_MISC_SWITCH_OUT,
                    0);
        break;
    default: record->is_dropped = fields->type != RECORD_AUXTRACE_INFO && fields->type != RECORD_TIME_CONV;
    }
}

void record_log_forget_before(struct record_log *log, uint64_t part)
{
    struct survey survey = {0};
    find_ends(&survey, log, part);
    find_uses(&survey, log);
    VEC_EACH (record, &log->records)
        if (record->part < part)
            judge(&survey, log, record);
    log->bytes.failed |= survey.failed;
    map_free(&survey.exit_times);
    map_free(&survey.exec_times);
    map_free(&survey.uses);
    map_free(&survey.last_of_key);
    record_log_compact(log);
}

void record_log_compact(struct record_log *log)
{
    size_t kept = 0;
    log->bytes.size = 0;
    VEC_EACH (record, &log->records) {
        if (record->is_dropped)
            continue;
        memmove(log->bytes.bytes + log->bytes.size, log->bytes.bytes + record->at, record->size);
        record->at = log->bytes.size;
        log->bytes.size += record->size;
        log->records.items[kept++] = *record;
    }
    log->records.count = kept;
}

void record_log_free(struct record_log *log)
{
    buffer_free(&log->bytes);
    VEC_FREE(&log->records);
}
