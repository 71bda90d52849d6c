#include "counts/inputs.h"

#include "base/file.h"
#include "base/number.h"
#include "capture/ini.h"
#include "counts/count_set.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAGIC_ROOM = 32, MAX_LIST_MIB = 1024, MAX_NAMES_SHOWN = 8 };

/* zstd gives nothing until it has a whole block, of up to 128 KiB. */
enum { PACKED_START_SIZE = 1 << 18 };

/* Reads a file's first bytes, unpacked. If that fails there are fewer, or none. */
static void read_start(const char *path, struct buffer *start)
{
    struct error ignored;
    AUTO(file_close_at) struct file *file = file_open(path, &ignored);
    if (!file || !file_read_into(file, 0, MIN(file->size, MAGIC_ROOM), start, &ignored))
        start->size = 0;
    enum packing packing = start->size >= PACKING_MAGIC_SIZE ? packing_of(start->bytes) : PACKING_NONE;
    if (!packing)
        return;
    /* The meter stops the unpacking as soon as there is enough. */
    start->size = 0;
    unpack_range((struct packed_range){packing, file, 0, MIN(file->size, PACKED_START_SIZE)},
                 &(struct unpack_meter){.free_size = MAGIC_ROOM}, start, NULL, &ignored);
}

static enum file_kind kind_of_folder(const char *path)
{
    AUTO_FREE char *ini = ini_resolve_path(path, "snapshot.ini"), *kcore = path_join(path, "kcore_dir");
    AUTO_FREE char *contents = ini_resolve_path(path, "contents.ini");
    bool has_ini = (ini && access(ini, F_OK) == 0) || (contents && access(contents, F_OK) == 0);
    AUTO_FREE char *bundle = path_join(path, "trace.json");
    return has_ini || (bundle && access(bundle, F_OK) == 0) || (kcore && path_is_folder(kcore)) ? FILE_CAPTURE
                                                                                                : FILE_FOLDER;
}

/* The parts of a capture that are text have no magic number, so they are known by their sections or names. */
static enum file_kind kind_of_text(const char *path)
{
    AUTO(ini_free) struct ini ini = {0};
    bool is_ini = ini_read(&ini, path, &(struct error){0});
    if (is_ini && ini_has_section(&ini, "device_list"))
        return FILE_CAPTURE;
    if (is_ini && (ini_has_section(&ini, "device") || ini_has_section(&ini, "trace_buffers")))
        return FILE_CAPTURE_PART;
    AUTO_FREE char *real = realpath(path, NULL);
    return real && fnmatch("*/@(kcore_dir/@(kallsyms|modules)|perf-+([0-9]).map)", real, FNM_EXTMATCH) == 0
               ? FILE_CAPTURE_PART
               : FILE_OTHER;
}

enum file_kind file_kind_of(const char *path)
{
    /* Android loads libraries straight from APKs, which are zip archives. "DTiJ" begins a jitdump. */
    static const struct {
        const char *magic;
        enum file_kind kind;
    } known[] = {
        {COUNTS_FILE_MAGIC, FILE_COUNTS}, {ELFMAG, FILE_CODE}, {"PK\3\4", FILE_CODE}, {"DTiJ", FILE_CODE}};
    if (path_is_folder(path))
        return kind_of_folder(path);
    AUTO(buffer_free) struct buffer start = {0};
    read_start(path, &start);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strncmp(buffer_text(&start), known[i].magic, strlen(known[i].magic)) == 0)
            return known[i].kind;
    return content_is_perf_data(&start) ? FILE_CAPTURE
           : content_is_counts(&start)  ? FILE_BRANCH_LIST
                                        : kind_of_text(path);
}

/* False for anything but a regular file, as only those are replaced. "-" is standard input. */
static bool identify(const char *path, struct stat *status)
{
    return path && (strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, status) : stat(path, status)) == 0 &&
           S_ISREG(status->st_mode);
}

/* Adds a file to a set, by device and inode. */
static bool remember(struct map *files, const char *path, struct error *error)
{
    struct stat file;
    return !identify(path, &file) || map_add_key(files, KEY_OF(NULL, file.st_dev, file.st_ino), 1) ||
           FAIL_MEMORY(error);
}

static bool is_among(const struct map *files, const char *path)
{
    struct stat file;
    return identify(path, &file) && map_get_key(files, KEY_OF(NULL, file.st_dev, file.st_ino));
}

bool inputs_is_output(const struct inputs *inputs, const char *path)
{
    struct stat a, b;
    return identify(path, &a) && identify(inputs->output, &b) && strcmp(inputs->output, "-") != 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool inputs_check_output(const struct inputs *inputs, const char *path, struct error *error)
{
    static const char *const names[] = {[FILE_CAPTURE] = "a capture",
                                        [FILE_CAPTURE_PART] = "part of a capture",
                                        [FILE_COUNTS] = "a counts file",
                                        [FILE_BRANCH_LIST] = "a branch list",
                                        [FILE_CODE] = "a binary"};
    if (!identify(path, &(struct stat){0}) || strcmp(path, "-") == 0)
        return true;
    enum file_kind kind = file_kind_of(path);
    const char *name = is_among(&inputs->files, path) ? "an input" : names[kind];
    /* A sum that is saved in the folder that it came from would be added to itself by each later run. */
    bool is_update =
        kind != FILE_OTHER && kind == inputs->output_kind && !is_among(&inputs->in_folders, path);
    return !name || is_update ||
           FAIL_AS(error, ERROR_ARGUMENT, "%s is %s, which the output would replace; choose another name",
                   path, name);
}

static bool add_path(struct inputs *inputs, const char *path, struct error *error)
{
    char *copy = VEC_RESERVE(&inputs->paths, 1) ? strdup(path) : NULL;
    return copy && VEC_PUSH(&inputs->paths, copy) ? remember(&inputs->files, path, error)
                                                  : FAIL_MEMORY(error);
}

/* A file that is only named like an input is taken too, so that its damage is reported and --strict sees it.
 * Bare dumps cannot be recognised, so with --raw every unknown file is one, unless an option names it. */
static bool belongs_in_sum(const struct inputs *inputs, const char *path, enum file_kind kind)
{
    if (kind != FILE_OTHER)
        return kind == FILE_CAPTURE || kind == FILE_COUNTS || kind == FILE_BRANCH_LIST;
    return fnmatch("*.@(data|counts)?(.gz|.xz|.zst|.bz2)", path, FNM_EXTMATCH) == 0 ||
           (options_describe_dump(&inputs->reading) && identify(path, &(struct stat){0}) &&
            !is_among(&inputs->files, path));
}

struct folder_tally {
    size_t captures, counts_files, passed_over;
    struct buffer names; /* of the first few that were passed over */
};

/* Hidden files are often half-copied ones, so they are passed over whatever they hold. */
static bool add_entry(struct inputs *inputs, const char *folder, const char *name, struct folder_tally *tally,
                      struct error *error)
{
    AUTO_FREE char *path = or_memory_error(path_join(folder, name), error);
    if (!path || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return path;
    enum file_kind kind = file_kind_of(path);
    if (name[0] != '.' && belongs_in_sum(inputs, path, kind)) {
        ++*(kind == FILE_COUNTS ? &tally->counts_files : &tally->captures);
        return add_path(inputs, path, error) && remember(&inputs->in_folders, path, error);
    }
    if (tally->passed_over++ < MAX_NAMES_SHOWN)
        buffer_printf(&tally->names, "%s%s%s", tally->names.size ? ", " : "", name,
                      kind == FILE_FOLDER ? "/" : "");
    return true;
}

/* The command never sets a locale, so alphasort gives byte order. */
static bool add_folder(struct inputs *inputs, const char *folder, struct error *error)
{
    AUTO_FREE struct dirent **entries = NULL;
    struct folder_tally tally = {0};
    bool ok = true;
    for (int i = 0, count = scandir(folder, &entries, NULL, alphasort); i < count; i++) {
        ok = ok && add_entry(inputs, folder, entries[i]->d_name, &tally, error);
        free(entries[i]);
    }
    if (tally.passed_over)
        notify(inputs->notifier, "%s: passed over what is hidden or is no capture (%zu in all): %s%s", folder,
               tally.passed_over, buffer_text(&tally.names),
               tally.passed_over > MAX_NAMES_SHOWN ? ", ..." : "");
    if (tally.captures && tally.counts_files)
        notify(inputs->notifier, "%s: its %zu counts file%s and %zu capture%s are all added up", folder,
               tally.counts_files, plural(tally.counts_files), tally.captures, plural(tally.captures));
    buffer_free(&tally.names);
    /* A folder with no inputs stays in the list, so that it fails or is skipped like any other bad input. */
    return ok && (tally.captures || tally.counts_files || add_path(inputs, folder, error));
}

static bool add_path_or_folder(struct inputs *inputs, const char *path, struct error *error)
{
    bool is_folder = strcmp(path, "-") != 0 && path_is_folder(path) && kind_of_folder(path) == FILE_FOLDER;
    return (is_folder ? add_folder : add_path)(inputs, path, error);
}

/* Removes the space around a path, and the quotes that file managers and spreadsheets put around one. */
static char *trim(char *line)
{
    line += strspn(line, " \t");
    char *end = line + strlen(line);
    while (end > line && strchr(" \t", end[-1]))
        *--end = 0;
    if (end - line < 2 || !strchr("\"'", *line) || end[-1] != *line || access(line, F_OK) == 0)
        return line;
    end[-1] = 0;
    return line + 1;
}

/* A list may be a pipe, as in @<(find ...). */
static bool add_list(struct inputs *inputs, const char *name, struct error *error)
{
    int descriptor = strcmp(name, "-") == 0 ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL_ERRNO(error, "%s", name);
    AUTO_FREE char *text = text_file_read(descriptor, name, MAX_LIST_MIB, error);
    close(descriptor);
    if (!text)
        return FAIL_WITHIN(error, "a list of inputs should be text with a path on each line");
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        line = trim(line);
        if (*line && *line != '#' && !add_path_or_folder(inputs, line, error))
            return false;
    }
    return remember(&inputs->files, name, error);
}

bool inputs_add(struct inputs *inputs, const char *operand, struct error *error)
{
    size_t first = inputs->paths.count;
    bool is_list = operand[0] == '@' && access(operand, F_OK) != 0;
    if (!(is_list ? add_list(inputs, operand + 1, error) : add_path_or_folder(inputs, operand, error)))
        return false;
    /* A folder that holds only a file called "data" is perf's form of one capture. */
    const char *only = inputs->paths.count == first + 1 ? inputs->paths.items[first] : NULL;
    if (is_list || !only || (strcmp(only, operand) != 0 && strcmp(path_file_name(only), "data") != 0))
        inputs->collection = operand;
    return true;
}

/* `option` is FILE[@ADDRESS][,CONDITION]... */
static bool add_code_file(struct inputs *inputs, struct finder *finder, const char *option,
                          struct error *error)
{
    AUTO_FREE char *given = or_memory_error(strndup(option, image_option_length(option)), error);
    if (!given)
        return false;
    const char *at = access(given, F_OK) == 0 ? NULL : strrchr(given, '@');
    AUTO_FREE char *path = or_memory_error(strndup(given, at ? (size_t)(at - given) : strlen(given)), error);
    return path && remember(&inputs->files, path, error) &&
           (!finder ||
            (access(path, F_OK) == 0 ? finder_add_tree(finder, path, error) : FAIL_ERRNO(error, "%s", path)));
}

bool inputs_add_option_files(struct inputs *inputs, struct finder *finder, struct error *error)
{
    const struct capture_options *reading = &inputs->reading;
    for (size_t i = 0; i < reading->binaries.count; i++)
        if (!remember(&inputs->files, reading->binaries.items[i], error) ||
            (finder && !finder_add_tree(finder, reading->binaries.items[i], error)))
            return false;
    for (size_t i = 0; i < reading->images.count; i++)
        if (!add_code_file(inputs, finder, reading->images.items[i], error))
            return false;
    return (!reading->vmlinux || add_code_file(inputs, finder, reading->vmlinux, error)) &&
           remember(&inputs->files, reading->kallsyms, error);
}

struct capture *inputs_open(struct inputs *inputs, const char *path, struct error *error)
{
    struct capture *capture = capture_open(path, &inputs->reading, error);
    if (!capture)
        return NULL;
    bool ok = true;
    VEC_EACH (file, &capture->files)
        ok = ok && remember(&inputs->files, (*file)->path, error);
    VEC_EACH (image, &capture->images.all)
        ok = ok && remember(&inputs->files, (*image)->name, error);
    VEC_EACH (warning, &capture->warnings)
        notify(inputs->notifier, "%s: %s", capture->path, *warning);
    if (ok &&
        (!is_among(&inputs->files, inputs->output) || inputs_check_output(inputs, inputs->output, error)))
        return capture;
    capture_close(capture);
    return NULL;
}

void inputs_free(struct inputs *inputs)
{
    VEC_EACH (path, &inputs->paths)
        free(*path);
    VEC_FREE(&inputs->paths);
    map_free(&inputs->files);
    map_free(&inputs->in_folders);
}
