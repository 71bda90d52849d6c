#include "record/vdso.h"

#include "base/output_file.h"
#include "record/process.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct build_id id_of(const struct vdso *vdso)
{
    AUTO_FREE char *copy = malloc(vdso->size); /* libelf wants memory that it may write to */
    elf_version(EV_CURRENT);
    Elf *elf = copy ? elf_memory(memcpy(copy, vdso->bytes, vdso->size), vdso->size) : NULL;
    const void *bytes;
    ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &bytes) : 0;
    struct build_id id = size > 0 ? build_id_from(bytes, (size_t)size) : (struct build_id){0};
    elf_end(elf);
    return id;
}

struct vdso vdso_of_this_process(void)
{
    AUTO(process_maps_free) struct process_maps maps;
    struct error ignored;
    struct vdso vdso = {0};
    process_read_maps(getpid(), &maps, &ignored);
    VEC_EACH (mapping, &maps.code) {
        if (strcmp(mapping->path, "[vdso]") == 0) {
            vdso.bytes = (const uint8_t *)(uintptr_t)mapping->start; /* NOLINT(performance-no-int-to-ptr) */
            vdso.size = mapping->end - mapping->start;
            vdso.build_id = id_of(&vdso);
        }
    }
    return vdso;
}

static void make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0755);
    }
}

bool vdso_cache(const struct vdso *vdso, const char *cache, struct error *error)
{
    struct build_id_text hex = build_id_text(&vdso->build_id);
    char file[PATH_MAX], link[PATH_MAX], target[64];
    snprintf(file, sizeof file, "%s/[vdso]/%s/vdso", cache, hex.text);
    snprintf(link, sizeof link, "%s/.build-id/%.2s/%s", cache, hex.text, hex.text + 2);
    snprintf(target, sizeof target, "../../[vdso]/%s", hex.text);
    if (access(link, F_OK) == 0)
        return true;
    make_parents(file);
    make_parents(link);
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(output_file_close) struct output_file copy = {0};
    buffer_add(&bytes, vdso->bytes, vdso->size);
    return output_file_open(&copy, file, error) && output_file_drain(&copy, &bytes, error) &&
           output_file_commit(&copy, error) &&
           (symlink(target, link) == 0 || errno == EEXIST || FAIL_ERRNO(error, "cannot create %s", link));
}
