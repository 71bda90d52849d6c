#include "record/inventory.h"

#include "base/cursor.h"
#include "base/file.h"
#include "pmu/system.h"
#include "record/vdso.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#endif

static struct build_id id_of_file(const char *path)
{
    struct error ignored; /* decoding will name a file that is gone */
    struct binary *binary = binary_open(path, &ignored);
    struct build_id id = binary ? binary->build_id : (struct build_id){0};
    binary_close(binary);
    return id;
}

static bool is_file(const char *path)
{
    return path[0] == '/' && path[1] != '/';
}

void inventory_add_file(struct inventory *inventory, const char *path, struct build_id id)
{
    uint64_t *is_listed = is_file(path) ? map_at(&inventory->listed, map_key_of_string(path)) : NULL;
    if (!is_listed || *is_listed)
        return;
    *is_listed = true;
    id = id.size ? id : id_of_file(path);
    if (id.size)
        perf_writer_add_build_id(inventory->writer, path, &id, PERF_RECORD_MISC_USER);
}

static void add_thread(struct inventory *inventory, pid_t tid)
{
    struct thread_status status;
    if (!thread_read_status(tid, &status))
        return;
    struct perf_origin origin = {.pid = status.pid, .tid = tid, .event = inventory->event};
    pid_t parent = tid == status.pid ? status.parent : status.pid;
    perf_record_task(inventory->writer, &origin, PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, parent,
                     parent);
    perf_record_name(inventory->writer, &origin, status.name, false);
}

void inventory_add_mapping(struct inventory *inventory, const struct perf_origin *origin,
                           struct perf_mapping mapping, const char *local_path)
{
    if (is_file(mapping.path))
        mapping.build_id = id_of_file(local_path);
    perf_record_mapping(inventory->writer, origin, &mapping);
    inventory_add_file(inventory, mapping.path, mapping.build_id);
}

static void add_mapping(struct inventory *inventory, pid_t pid, const struct process_mapping *found)
{
    char path[PATH_MAX + 32]; /* as the process sees it, which may be in a container */
    snprintf(path, sizeof path, "/proc/%d/root%s", pid, found->path);
    struct perf_mapping mapping = {
        .start = found->start, .end = found->end, .offset = found->offset, .path = found->path};
    inventory_add_mapping(inventory, &(struct perf_origin){.pid = pid, .tid = pid, .event = inventory->event},
                          mapping, path);
}

bool inventory_add_process(struct inventory *inventory, pid_t pid, struct error *error)
{
    AUTO(pid_list_free) pid_list threads = {0};
    AUTO(process_maps_free) struct process_maps maps = {0};
    if (!process_list_threads(pid, &threads, error) || !process_read_maps(pid, &maps, error))
        return false;
    add_thread(inventory, pid);
    VEC_EACH (tid, &threads)
        if (*tid != pid)
            add_thread(inventory, *tid);
    VEC_EACH (mapping, &maps.code)
        add_mapping(inventory, pid, mapping);
    return true;
}

/* From a file of bare ELF notes. */
static struct build_id id_in_notes(const char *root, const char *name)
{
    uint8_t bytes[4096];
    AUTO_FREE char *path = path_join(root, name);
    FILE *file = path ? fopen(path, "re") : NULL;
    struct cursor in = cursor_over(bytes, file ? fread(bytes, 1, sizeof bytes, file) : 0);
    if (file)
        fclose(file);
    while (cursor_left(&in)) {
        uint32_t owner_size = cursor_u32(&in), size = cursor_u32(&in), type = cursor_u32(&in);
        const uint8_t *owner = cursor_take(&in, round_up(owner_size, 4)),
                      *id = cursor_take(&in, round_up(size, 4));
        if (!in.overrun && type == NT_GNU_BUILD_ID && owner_size == 4 && memcmp(owner, "GNU", 4) == 0)
            return build_id_from(id, size);
    }
    return (struct build_id){0};
}

static void add_kernel_mapping(struct inventory *inventory, struct perf_mapping mapping,
                               const char *listed_as)
{
    mapping.is_kernel = true;
    perf_record_mapping(inventory->writer, &(struct perf_origin){.pid = -1, .event = inventory->event},
                        &mapping);
    if (mapping.build_id.size)
        perf_writer_add_build_id(inventory->writer, listed_as, &mapping.build_id, PERF_RECORD_MISC_KERNEL);
}

/* "name size users dependants state address" */
static void add_module(struct inventory *inventory, const char *root, const char *line)
{
    char name[80], notes[128];
    int length = (int)strcspn(line, " ");
    const char *address = strstr(line, " 0x");
    uint64_t start = address ? strtoull(address, NULL, 16) : 0, size = strtoull(line + length, NULL, 10);
    snprintf(name, sizeof name, "[%.*s]", length, line);
    snprintf(notes, sizeof notes, "sys/module/%.*s/notes/.note.gnu.build-id", length, line);
    if (start)
        add_kernel_mapping(
            inventory,
            (struct perf_mapping){
                .start = start, .end = start + size, .path = name, .build_id = id_in_notes(root, notes)},
            name);
}

/* The mapping's name ends with a symbol, and its offset is that symbol's address, which tells a reader how
 * far the kernel was moved. */
void inventory_add_kernel(struct inventory *inventory, const struct lookup *kernel, const char *root)
{
    struct code_extent text = lookup_whole(kernel), first = text;
    bool has_text = lookup_count(kernel, "_text", 1, &first);
    add_kernel_mapping(
        inventory,
        (struct perf_mapping){.start = first.start,
                              .end = text.start + text.size,
                              .offset = first.start,
                              .path = has_text ? "[kernel.kallsyms]_text" : "[kernel.kallsyms]_stext",
                              .build_id = id_in_notes(root, "sys/kernel/notes")},
        "[kernel.kallsyms]");
    AUTO_FREE char *modules = system_read(root, "proc/modules");
    for (char *rest = modules; rest;)
        add_module(inventory, root, strsep(&rest, "\n"));
}

bool inventory_add_vdso(struct inventory *inventory, const char *cache, struct error *error)
{
    struct vdso vdso = vdso_of_this_process();
    if (!vdso.build_id.size)
        return true;
    perf_writer_add_build_id(inventory->writer, "[vdso]", &vdso.build_id, PERF_RECORD_MISC_USER);
    return !cache || vdso_cache(&vdso, cache, error);
}

/* Decoders choose Intel PT's errata by this. */
static void add_cpu_model(struct perf_writer *writer)
{
#if defined(__x86_64__) || defined(__i386__)
    unsigned vendor[3] = {0}, version = 0, ignored;
    __get_cpuid(0, &ignored, &vendor[0], &vendor[2], &vendor[1]);
    __get_cpuid(1, &version, &ignored, &ignored, &ignored);
    unsigned family = version >> 8 & 15, model = version >> 4 & 15;
    model += family >= 6 ? (version >> 16 & 15) << 4 : 0;
    family += family == 15 ? version >> 20 & 255 : 0;
    char text[64];
    snprintf(text, sizeof text, "%.12s,%u,%u,%u", (const char *)vendor, family, model, version & 15);
    perf_add_string(perf_writer_feature(writer, FEATURE_CPU_ID), text);
#else
    (void)writer;
#endif
}

void inventory_add_cpus(struct inventory *inventory)
{
    struct buffer *counts = perf_writer_feature(inventory->writer, FEATURE_CPU_COUNT);
    buffer_add_number(counts, (uint64_t)sysconf(_SC_NPROCESSORS_CONF), 4);
    buffer_add_number(counts, (uint64_t)sysconf(_SC_NPROCESSORS_ONLN), 4);
    add_cpu_model(inventory->writer);
}

void inventory_free(struct inventory *inventory)
{
    map_free(&inventory->listed);
}
