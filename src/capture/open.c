/* Tells a capture's format from its content. */
#include "base/number.h"
#include "base/search.h"
#include "capture/doubts.h"
#include "capture/formats.h"
#include "capture/ini.h"
#include "capture/jit.h"
#include "capture/perf_format.h"
#include "capture/plain_file.h"
#include "coresight/etm4_packet.h"
#include "pt/packet.h"

#include <unistd.h>

enum { SNIFF_SIZE = 1 << 16, TAR_MAGIC_AT = 257 };

static bool add_given_image(struct capture *capture, const char *given, struct error *error)
{
    const char *at = strrchr(given, '@');
    uint64_t address;
    bool has_address = at && parse_number(at + 1, &address) && access(given, F_OK) != 0;
    const char *path = has_address ? capture_text(capture, "%.*s", (int)(at - given), given) : given;
    struct image *image = images_intern_local(&capture->images, path, error);
    return image && space_map_file(&capture->given_code, image, has_address ? &address : NULL, error);
}

static struct image *image_of_bytes(struct images *images, const struct code_piece *piece,
                                    struct error *error)
{
    uint8_t *blank = NULL;
    struct image *image = images_add(images, piece->name, &(struct build_id){0}, error);
    struct binary *binary = !image           ? NULL
                            : piece->is_bare ? binary_blank(piece->name, piece->size, &blank, error)
                                             : binary_copy(piece->name, piece->bytes, piece->size, error);
    if (!binary)
        return NULL;
    if (blank)
        memcpy(blank, piece->bytes, piece->size);
    image_set_binary(image, binary, NULL);
    return image;
}

static bool add_piece(struct capture *capture, const struct code_piece *piece, struct error *error)
{
    struct image *image = piece->bytes ? image_of_bytes(&capture->images, piece, error)
                                       : images_intern_local(&capture->images, piece->name, error);
    bool stays = image && !piece->address && image_binary(image) && image->binary->elf;
    return image && space_map_file(&capture->given_code, image, stays ? NULL : &piece->address, error);
}

static bool add_given_code(struct capture *capture, const struct capture_options *options,
                           struct error *error)
{
    for (size_t i = 0; i < options->binaries.count; i++)
        if (!finder_add_tree(&capture->images.finder, options->binaries.items[i], error))
            return false;
    for (size_t i = 0; i < options->images.count; i++)
        if (!add_given_image(capture, options->images.items[i], error))
            return false;
    for (size_t i = 0; i < options->piece_count; i++)
        if (!add_piece(capture, &options->pieces[i], error))
            return false;
    return true;
}

static bool starts_with(const struct buffer *start, const char *magic)
{
    return start->size >= strlen(magic) && memcmp(start->bytes, magic, strlen(magic)) == 0;
}

static bool contains(const struct buffer *start, const uint8_t *pattern, size_t length)
{
    return search_bytes(SIMD_PORTABLE, start->bytes, start->size, pattern, length) < start->size;
}

static bool is_text(const struct buffer *start)
{
    for (size_t i = 0; i < start->size; i++)
        if (start->bytes[i] < ' ' && (start->bytes[i] < '\t' || start->bytes[i] > '\r'))
            return false;
    return true;
}

static const char *describe_other(const struct buffer *start)
{
    static const struct {
        const char *magic, *description;
    } known[] = {
        {"\177ELF", "an ELF file: code, not a trace of it (give it with --image or --binaries)"},
        {"2ELIFREP",
         "a perf.data from a big-endian machine, which has neither Intel PT nor CoreSight support here"},
        {"PERFFILE", "a perf.data of version 1, which is older than instruction tracing"},
        {"UNSPOOLC", "a counts file, which only profile, coverage and the flat report can use"},
        {"simpleperf:Etm", "a branch list, which only profile, coverage and the flat report can use"},
        {"\n\x18simpleperf:Etm", "a branch list, which only profile, coverage and the flat report can use"},
        {"BZh", "compressed with bzip2; unpack it first"},
        {"PK\3\4", "a zip archive; unpack it first"},
    };
    if (start->size == 0)
        return "empty";
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (starts_with(start, known[i].magic))
            return known[i].description;
    if (start->size >= PACKING_MAGIC_SIZE && packing_of(start->bytes) != PACKING_NONE)
        return "compressed more than once; unpack it first";
    if (start->size < strlen(PERF_FILE_MAGIC) && memcmp(start->bytes, PERF_FILE_MAGIC, start->size) == 0)
        return "a perf.data that is cut short in its first bytes";
    if (start->size > TAR_MAGIC_AT + 5 && memcmp(start->bytes + TAR_MAGIC_AT, "ustar", 5) == 0)
        return "a tar archive; unpack it first";
    if (is_text(start))
        return "text";
    if (contains(start, pt_psb, PT_PSB_SIZE))
        return "bare data that looks like Intel PT; read it with --raw pt and --image";
    if (contains(start, etm4_async, ETM4_ASYNC_SIZE))
        return "bare data that may be Arm trace; if so, read it with --raw and --image";
    return "data of an unknown kind; a bare trace dump needs --raw";
}

static bool is_snapshot_ini(const char *path)
{
    struct error ignored;
    AUTO(ini_free) struct ini ini = {0};
    return ini_read(&ini, path, &ignored) && ini_has_section(&ini, "device_list");
}

/* Only a perf.data says where the kernel lay. Otherwise it is at its own addresses, beneath the other images.
 */
static bool add_unmoved_kernel(struct capture *capture, const char *vmlinux, struct error *error)
{
    AUTO(space_free) struct space images = capture->given_code;
    capture->given_code = (struct space){0};
    return (!vmlinux || add_given_image(capture, vmlinux, error)) &&
           space_overlay(&capture->given_code, &images, error);
}

/* `path` is NULL for memory and standard input. */
static bool load_content(struct capture *capture, const struct file *file, const char *path,
                         const char *kcore_folder, const struct capture_options *options, struct error *error)
{
    AUTO(buffer_free) struct buffer start = {0};
    file = plain_file_of(capture, file, error);
    if (!file || (file->size && !file_read_into(file, 0, MIN(file->size, SNIFF_SIZE), &start, error)))
        return false;
    bool is_perf = starts_with(&start, PERF_FILE_MAGIC);
    if (is_perf && options->raw)
        return FAIL(error, "%s is a perf.data, not a bare dump; leave out --raw", capture->path);
    if (is_perf)
        return perf_load(capture, file, kcore_folder, options, error);
    if (!add_unmoved_kernel(capture, options->vmlinux, error))
        return false;
    if (options->raw && (file->size || file->descriptor < 0))
        return raw_load(capture, file, options, error);
    if (path && is_snapshot_ini(path))
        return snapshot_load(capture, path, error);
    return FAIL(error, "%s is no capture: it is %s", capture->path, describe_other(&start));
}

static bool load_memory(struct capture *capture, const void *bytes, size_t size,
                        const struct capture_options *options, struct error *error)
{
    const struct file *file =
        capture_adopt_file(capture, file_in_memory(capture->path, bytes, size, error), error);
    return load_content(capture, file, NULL, NULL, options, error);
}

static bool load_folder(struct capture *capture, const struct capture_options *options, struct error *error)
{
    AUTO_FREE char *ini_path = ini_resolve_path(capture->path, "snapshot.ini");
    const char *data = capture_text(capture, "%s/data", capture->path),
               *kcore_folder = capture_text(capture, "%s/kcore_dir", capture->path);
    if (ini_path && access(ini_path, F_OK) == 0)
        return add_unmoved_kernel(capture, options->vmlinux, error) &&
               snapshot_load(capture, ini_path, error);
    if (access(data, F_OK) == 0)
        return load_content(capture, capture_open_file(capture, data, error), data,
                            path_is_folder(kcore_folder) ? kcore_folder : NULL, options, error);
    return FAIL(
        error,
        "%s is no capture: it is a folder with neither a snapshot.ini nor the data of perf record --kcore",
        capture->path);
}

static bool load(struct capture *capture, const char *path, const struct capture_options *options,
                 struct error *error)
{
    const char *name = path_file_name(path);
    const char *home = name == path ? "." : capture_text(capture, "%.*s", (int)(name - path - 1), path);
    const char *kcore_folder = capture_text(capture, "%s/kcore_dir", home);
    capture->images.finder.home = home;
    if (!options->raw && path_is_folder(path) && strcmp(path, "-") != 0)
        return load_folder(capture, options, error);
    bool has_kcore = strcmp(name, "data") == 0 && path_is_folder(kcore_folder);
    return load_content(capture, plain_file_open_input(capture, path, error),
                        strcmp(path, "-") == 0 ? NULL : path, has_kcore ? kcore_folder : NULL, options,
                        error);
}

static struct capture *begin(const char *name, const struct capture_options *options, struct error *error)
{
    struct capture *capture = calloc(1, sizeof *capture);
    if (capture)
        capture->path = capture_text(capture, "%s", name);
    if (capture ? add_given_code(capture, options, error) : FAIL_MEMORY(error))
        return capture;
    capture_close(capture);
    return NULL;
}

static struct capture *finish(struct capture *capture, bool is_loaded, struct error *error)
{
    if (is_loaded && sideband_finish(&capture->sideband, &capture->given_code, error) &&
        jit_load_names(capture, error)) {
        capture_warn_of_doubts(capture);
        return capture;
    }
    capture_close(capture);
    return NULL;
}

struct capture *capture_open(const char *path, const struct capture_options *options, struct error *error)
{
    struct capture *capture = begin(strcmp(path, "-") == 0 ? "standard input" : path, options, error);
    return finish(capture, capture && load(capture, path, options, error), error);
}

struct capture *capture_open_memory(const void *bytes, size_t size, const struct capture_options *options,
                                    struct error *error)
{
    struct capture *capture = begin("the buffer", options, error);
    return finish(capture, capture && load_memory(capture, bytes, size, options, error), error);
}
