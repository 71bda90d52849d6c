#include "record/kcore.h"

#include "base/file.h"
#include "pmu/system.h"

#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAGE = 4096, COPY_SIZE = 1 << 20 };

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Phdr) elf_segment;

struct copier {
    struct file *core;
    elf_header header;
    VEC(elf_segment) all;  /* the core's, which describe all memory */
    VEC(elf_segment) kept; /* each with its offset in the core */
};

static void copier_free(struct copier *copier)
{
    file_close(copier->core);
    VEC_FREE(&copier->all);
    VEC_FREE(&copier->kept);
}

static bool open_core(struct copier *copier, const char *root, struct error *error)
{
    AUTO_FREE char *path = path_join(root, "proc/kcore");
    elf_header *header = &copier->header;
    copier->core = path ? file_open(path, error) : NULL;
    if (!copier->core || !file_read(copier->core, 0, header, sizeof *header, error))
        return FAIL_WITHIN(error, "--kcore needs root, and a kernel that is not locked down");
    if (header->e_phentsize != sizeof(elf_segment) || !header->e_phnum)
        return FAIL(error, "%s is of a kernel with another word size than this program", path);
    if (!VEC_EXTEND_TO(&copier->all, header->e_phnum))
        return FAIL_MEMORY(error);
    return file_read(copier->core, header->e_phoff, copier->all.items, header->e_phnum * sizeof(elf_segment),
                     error);
}

/* Ranges come in rising order. */
static bool keep(struct copier *copier, uint64_t start, uint64_t end)
{
    start -= start % PAGE;
    VEC_EACH (segment, &copier->all) {
        if (segment->p_type != PT_LOAD || start - segment->p_vaddr >= segment->p_filesz)
            continue;
        uint64_t within = start - segment->p_vaddr, offset = segment->p_offset + within;
        uint64_t size = MIN(round_up(end - start, PAGE), segment->p_filesz - within);
        elf_segment *last = copier->kept.count ? VEC_LAST(&copier->kept) : &(elf_segment){0};
        if (start - last->p_vaddr <= last->p_filesz && start - last->p_vaddr == offset - last->p_offset) {
            last->p_filesz = last->p_memsz = MAX(last->p_filesz, start - last->p_vaddr + size);
            return true;
        }
        return VEC_PUSH(&copier->kept, (elf_segment){.p_type = PT_LOAD,
                                                     .p_flags = PF_R | PF_X,
                                                     .p_offset = offset,
                                                     .p_vaddr = start,
                                                     .p_filesz = size,
                                                     .p_memsz = size,
                                                     .p_align = PAGE});
    }
    return true;
}

/* The kernel's text, without what it freed after booting, and the functions of modules and generated code. */
static bool choose_ranges(struct copier *copier, const struct lookup *kernel, struct error *error)
{
    struct code_extent text = lookup_whole(kernel);
    VEC_EACH (symbol, &kernel->symbols.sorted) {
        bool is_text = symbol->start - text.start < text.size;
        uint64_t end =
            MIN(symbol->end, is_text ? text.start + text.size : symbol->start + LARGEST_KERNEL_FUNCTION);
        if ((is_text || symbol->rank == RANK_OUTSIDE_KERNEL) && !keep(copier, symbol->start, end))
            return FAIL_MEMORY(error);
    }
    return copier->kept.count || FAIL(error, "%s does not hold the kernel's code", copier->core->path);
}

static bool write_core(const struct copier *copier, int out, struct error *error)
{
    AUTO(buffer_free) struct buffer bytes = {0};
    elf_header header = copier->header;
    header.e_phoff = sizeof header;
    header.e_phnum = (uint16_t)copier->kept.count;
    buffer_add(&bytes, &header, sizeof header);
    uint64_t first = round_up(sizeof header + copier->kept.count * sizeof(elf_segment), PAGE), offset = first;
    VEC_EACH (kept, &copier->kept) {
        elf_segment segment = *kept;
        segment.p_offset = offset;
        offset += segment.p_filesz;
        buffer_add(&bytes, &segment, sizeof segment);
    }
    buffer_add_zeros(&bytes, first - bytes.size);
    VEC_EACH (kept, &copier->kept)
        for (uint64_t at = 0; at < kept->p_filesz; at += COPY_SIZE)
            if (!file_read_into(copier->core, kept->p_offset + at, MIN(COPY_SIZE, kept->p_filesz - at),
                                &bytes, error) ||
                !buffer_drain(&bytes, out, error))
                return false;
    return true;
}

static bool write_text(const char *root, const char *name, int out, struct error *error)
{
    AUTO_FREE char *proc = path_join(root, "proc");
    AUTO_FREE char *text = proc ? system_read(proc, name) : NULL;
    return !text || !text[0] || dprintf(out, "%s\n", text) > 0 || FAIL_ERRNO(error, "cannot write it");
}

static bool fill(const char *folder, const struct copier *copier, const char *root, struct error *error)
{
    static const char *const names[] = {"kcore", "kallsyms", "modules"};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/kcore_dir", folder);
    if (mkdir(folder, 0700) != 0 || mkdir(path, 0700) != 0)
        return FAIL_ERRNO(error, "cannot create %s", path);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        snprintf(path, sizeof path, "%s/kcore_dir/%s", folder, names[i]);
        int out = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (out < 0)
            return FAIL_ERRNO(error, "cannot create %s", path);
        bool is_written = i ? write_text(root, names[i], out, error) : write_core(copier, out, error);
        close(out);
        if (!is_written)
            return FAIL_WITHIN(error, "%s", path);
    }
    return true;
}

/* Only by name, so that a folder with anything else in it stays. */
static void remove_capture(const char *capture)
{
    static const char *const parts[] = {
        "/kcore_dir/kcore", "/kcore_dir/kallsyms", "/kcore_dir/modules", "/kcore_dir", "/data", ""};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s", capture, parts[i]);
        remove(path);
    }
}

static bool move_aside(const char *folder, bool *has_moved, struct error *error)
{
    char old[PATH_MAX], inner[PATH_MAX];
    struct stat status;
    snprintf(old, sizeof old, "%s.old", folder);
    snprintf(inner, sizeof inner, "%s/kcore_dir", folder);
    if (lstat(folder, &status) != 0)
        return true;
    if (!S_ISREG(status.st_mode) && !path_is_folder(inner))
        return FAIL(error, "%s is in the way, and is no capture; name a new folder with -o", folder);
    if (unlink(old) != 0)
        remove_capture(old);
    *has_moved = rename(folder, old) == 0;
    return *has_moved || FAIL_ERRNO(error, "cannot keep %s as %s", folder, old);
}

bool kcore_folder_create(const char *folder, const struct lookup *kernel, const char *root,
                         struct error *error)
{
    AUTO(copier_free) struct copier copier = {0};
    bool has_moved = false;
    if (!open_core(&copier, root, error) || !choose_ranges(&copier, kernel, error) ||
        !move_aside(folder, &has_moved, error))
        return false;
    if (fill(folder, &copier, root, error))
        return true;
    kcore_folder_abandon(folder, has_moved);
    return false;
}

void kcore_folder_abandon(const char *folder, bool had_old)
{
    char old[PATH_MAX];
    snprintf(old, sizeof old, "%s.old", folder);
    remove_capture(folder);
    if (had_old)
        rename(old, folder);
}
