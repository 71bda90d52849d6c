#include "emulate/files.h"

#include <stdio.h>

/* A reader takes at most 1 GiB of features. The descriptors that are spared are for the recorder's other
 * work. */
enum { MAX_SAVED_MIB = 512, SPARED_DESCRIPTORS = 32 };

static bool is_at(const struct file *file, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == file->version.device &&
           status.st_ino == file->version.inode;
}

static struct short_text path_of_descriptor(const struct file *file)
{
    return text_printf("/proc/self/fd/%d", file->descriptor);
}

/* `path` is where the file can be opened now. */
static void find_trigger(struct emulated_files *files, struct emulated_file *file, const char *path)
{
    const struct trigger_spec *trigger = &files->trigger;
    AUTO(function_table_close) struct function_table table = {0};
    struct code_extent function = {0};
    if (!trigger->function || !trigger_spec_names_file(trigger, file->path) ||
        !function_table_open_file(&table, path, &(struct error){0}) ||
        !function_table_count(&table, trigger->function, 1, &function))
        return;
    file->has_trigger =
        function_table_find(&table, trigger->function, trigger->ordinal, &function, &files->trigger_problem);
    file->trigger_offset = function.start;
    files->has_found_trigger |= file->has_trigger;
}

/* The result is zeroed if the file is no binary. */
static struct binary_identity identify(const char *path)
{
    AUTO(binary_close_at) struct binary *binary = binary_open(path, &(struct error){0});
    return binary ? (struct binary_identity){binary->build_id, fingerprint_of(binary)}
                  : (struct binary_identity){0};
}

/* A file that cannot be read gets no build id. If its code ran, decoding will report that it is missing. */
static void open_file(struct emulated_files *files, struct emulated_file *file,
                      const struct shared_file *offer)
{
    struct error ignored;
    file->file = file_open(text_printf("/proc/%d/fd/%d", offer->tid, offer->descriptor).text, &ignored);
    if (!file->file && !(file->file = file_open(file->path, &ignored)))
        return;
    /* A separate debug file is found from the true path. */
    struct short_text path =
        is_at(file->file, file->path) ? text_printf("%s", file->path) : path_of_descriptor(file->file);
    file->identity = identify(path.text);
    find_trigger(files, file, path.text);
    if (file->file->descriptor >= sysconf(_SC_OPEN_MAX) - SPARED_DESCRIPTORS) {
        file_close(file->file);
        file->file = NULL;
    }
}

struct emulated_file *emulated_files_get(struct emulated_files *files, uint64_t id)
{
    struct shared_file *offer = id - 1 < CHANNEL_FILES ? &files->channel->files[id - 1] : NULL;
    if (!offer || offer->state == FILE_UNLISTED || !VEC_EXTEND_TO(&files->by_id, id + 1))
        return NULL;
    struct emulated_file *file = &files->by_id.items[id];
    if (file->path)
        return file;
    if (!(file->path = strndup(offer->path, sizeof offer->path - 1)))
        return NULL;
    open_file(files, file, offer);
    offer->state = FILE_TAKEN;
    channel_wake(&offer->state);
    return file;
}

/* A source counts a file before it lists it, and may be killed in between. */
bool emulated_files_take(struct emulated_files *files)
{
    for (size_t i = files->taken_count, count = MIN(files->channel->file_count, CHANNEL_FILES); i < count;
         i++) {
        if (files->channel->files[i].state == FILE_UNLISTED)
            continue;
        if (!emulated_files_get(files, i + 1))
            return false;
        files->taken_count += i == files->taken_count;
    }
    return true;
}

static bool are_same_build(const struct binary_identity *a, const struct binary_identity *b)
{
    return build_id_equal(&a->build_id, &b->build_id) && a->fingerprint.code == b->fingerprint.code &&
           a->fingerprint.functions == b->fingerprint.functions;
}

/* Several files may have one path in turn. A decoder tells them apart by their build ids, so those that have
 * none get a number. */
static bool name_file(struct emulated_files *files, struct emulated_file *file)
{
    for (unsigned version = 1; !file->name; version++) {
        struct short_text name =
            version > 1 ? text_printf("%s (%u)", file->path, version) : text_printf("%s", file->path);
        uint64_t *id = map_at_key(&files->names, KEY_OF_TEXT(name.text));
        if (!id)
            return false;
        const struct emulated_file *first = *id ? &files->by_id.items[*id] : NULL;
        file->is_repeat = first && are_same_build(&first->identity, &file->identity);
        if (first && !file->is_repeat && !(first->identity.build_id.size && file->identity.build_id.size))
            continue;
        *id = first ? *id : (uint64_t)(file - files->by_id.items);
        if (!(file->name = strdup(name.text)))
            return false;
    }
    synthesize_identity(&files->synthesizer, file->name, &file->identity.build_id,
                        file->identity.fingerprint);
    return true;
}

bool emulated_files_map(struct emulated_files *files, const struct perf_origin *origin,
                        const struct code_message *message)
{
    struct emulated_file *file = emulated_files_get(files, message->file);
    if (!file || (!file->name && !name_file(files, file)))
        return false;
    perf_record_mapping(files->synthesizer.writer, origin,
                        &(struct perf_mapping){message->start, message->end, message->offset, file->name,
                                               .build_id = file->identity.build_id});
    return true;
}

bool emulated_files_set_trigger(struct emulated_files *files, const char *text, char *program,
                                struct error *error)
{
    if (!trigger_spec_parse(&files->trigger, text, error))
        return false;
    find_trigger(files, &(struct emulated_file){.path = program}, program);
    files->has_found_trigger = false;
    return !files->trigger_problem.message[0] || FAIL(error, "%s", files->trigger_problem.message);
}

bool emulated_files_set_filter(struct emulated_files *files, const char *text, const char *default_file,
                               struct buffer *warnings, struct error *error)
{
    if (!filter_list_ranges(text, default_file, &files->filter, warnings, error))
        return false;
    VEC_EACH (range, &files->filter) {
        struct binary_identity identity = identify(range->path);
        if (!VEC_PUSH(&files->filtered, identity))
            return FAIL_MEMORY(error);
    }
    return true;
}

const char *emulated_files_find_stale_filter(const struct emulated_files *files)
{
    for (size_t i = 0; i < files->filtered.count; i++)
        VEC_EACH (file, &files->by_id)
            if (file->name && strcmp(file->path, files->filter.items[i].path) == 0 &&
                !are_same_build(&file->identity, &files->filtered.items[i]))
                return file->path;
    return NULL;
}

bool emulated_files_exclude(const struct emulated_files *files, const struct emulated_file *file,
                            uint64_t offset)
{
    VEC_EACH (range, &files->filter)
        if (file && offset - range->extent.start < range->extent.size && strcmp(range->path, file->path) == 0)
            return false;
    return files->filter.count;
}

/* A file that was written over in place is lost, which a decoder notices. */
static bool can_and_must_save(const struct emulated_file *file)
{
    return file->name && !file->is_repeat && file->file && !is_at(file->file, file->name) &&
           file_is_unchanged(path_of_descriptor(file->file).text, &file->file->version, &(struct error){0});
}

void emulated_files_save_lost(struct emulated_files *files, struct buffer *warnings)
{
    struct buffer *feature = perf_writer_feature(files->synthesizer.writer, FEATURE_SAVED_FILES);
    size_t left_out = 0;
    VEC_EACH (file, &files->by_id) {
        size_t old_size = feature->size;
        if (!can_and_must_save(file))
            continue;
        buffer_add(feature, &file->identity.build_id, sizeof file->identity.build_id);
        buffer_add(feature, file->name, strlen(file->name) + 1);
        buffer_add_number(feature, file->file->size, sizeof file->file->size);
        if (feature->size + file->file->size <= (uint64_t)MAX_SAVED_MIB << 20 &&
            file_read_into(file->file, 0, file->file->size, feature, &(struct error){0}))
            continue;
        feature->size = old_size;
        left_out++;
    }
    if (left_out)
        warnings_add(warnings,
                     "%zu binaries that ran and are gone were not saved: a capture holds %d MiB of those",
                     left_out, MAX_SAVED_MIB);
}

void emulated_files_free(struct emulated_files *files)
{
    VEC_EACH (file, &files->by_id) {
        free(file->path);
        free(file->name);
        file_close(file->file);
    }
    VEC_FREE(&files->by_id);
    VEC_FREE(&files->filter);
    VEC_FREE(&files->filtered);
    map_free(&files->names);
    map_free(&files->synthesizer.seen_paths);
    trigger_spec_free(&files->trigger);
}
