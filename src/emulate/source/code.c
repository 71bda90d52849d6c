/* Makes sure that a decoder will have every byte of code that ran.
 *
 * This file remembers what the recorder has been told of a process's code, and compares each newly translated
 * block with that. Code that matches a file is announced as that file. Code that is in no file, or that was
 * patched, is sent a page at a time.
 *
 * It also remembers the files that the process has mapped, even once they are unmapped. That spares reading
 * /proc/PID/maps for each library, and recognises code that was copied from a file to anonymous memory. */
#include "emulate/source/source.h"
#include "record/proc_maps.h"

#include <elf.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>

/* The bytes that regions point into: our own mapping of a whole file, or a copy of a page. */
struct backing {
    size_t users;
    uint32_t file; /* its id, or 0 for a page */
    uint8_t *bytes;
    struct stat status;
    uint8_t page[];
};

/* The regions of a list are sorted by address, and none overlap. */
struct region {
    uint64_t start, end;
    const uint8_t *bytes; /* at `start` */
    struct backing *backing;
};

static void release(struct backing *backing)
{
    if (--backing->users)
        return;
    if (backing->file)
        munmap(backing->bytes, (size_t)backing->status.st_size);
    free(backing);
}

static struct region region_part(const struct region *region, uint64_t start, uint64_t end)
{
    return (struct region){start, end, region->bytes + (start - region->start), region->backing};
}

static void insert(region_list *regions, struct region region)
{
    size_t at = VEC_COUNT_UP_TO(regions, start, region.start);
    if (!VEC_RESERVE(regions, 1))
        return; /* it will be found or announced again */
    memmove(regions->items + at + 1, regions->items + at, (regions->count++ - at) * sizeof region);
    regions->items[at] = region;
    region.backing->users++;
}

static void cut_out(region_list *regions, uint64_t start, uint64_t end)
{
    for (size_t count; (count = VEC_COUNT_UP_TO(regions, start, end - 1)) > 0;) {
        struct region old = regions->items[count - 1];
        if (old.end <= start)
            return;
        memmove(regions->items + count - 1, regions->items + count, (regions->count-- - count) * sizeof old);
        if (old.start < start)
            insert(regions, region_part(&old, old.start, start));
        if (old.end > end)
            insert(regions, region_part(&old, end, old.end));
        release(old.backing);
    }
}

static const struct region *region_at(const region_list *regions, uint64_t address)
{
    size_t next = VEC_COUNT_UP_TO(regions, start, address);
    return next && address < regions->items[next - 1].end ? &regions->items[next - 1] : NULL;
}

static bool matches(const struct region *region, uint64_t address, const uint8_t *code, size_t size)
{
    return region && memcmp(region->bytes + (address - region->start), code, size) == 0;
}

void code_forget(struct source_process *process, uint64_t address, uint64_t size)
{
    pthread_mutex_lock(&process->code_lock);
    if (size)
        cut_out(&process->announced, address, round_up(address + size, CODE_PAGE_SIZE));
    pthread_mutex_unlock(&process->code_lock);
}

void code_inherit(struct source_process *child, const struct source_process *parent)
{
    VEC_EACH (region, &parent->announced)
        insert(&child->announced, *region);
    VEC_EACH (region, &parent->files)
        insert(&child->files, *region);
}

void code_free(struct source_process *process)
{
    cut_out(&process->announced, 0, UINT64_MAX);
    cut_out(&process->files, 0, UINT64_MAX);
    VEC_FREE(&process->announced);
    VEC_FREE(&process->files);
}

static uint64_t key_of_file(const char *path, const struct stat *status)
{
    const uint64_t version[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
                                (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec};
    uint64_t key = 0;
    for (size_t i = 0; i < COUNT_OF(version); i++)
        key = hash_mix(key ^ key >> 32 ^ version[i]);
    for (; *path; path++)
        key = hash_mix(key ^ key >> 32 ^ (uint8_t)*path);
    return key;
}

/* Returns the id of a file that this thread has open, or 0 if there is no room to list it. */
static uint32_t list_file(struct channel *channel, int descriptor, const char *path,
                          const struct stat *status)
{
    uint64_t key = key_of_file(path, status);
    for (uint32_t i = 0, count = MIN(channel->file_count, CHANNEL_FILES); i < count; i++)
        if (channel->file_keys[i] == key)
            return i + 1;
    uint32_t index = channel->file_count++;
    if (index >= CHANNEL_FILES)
        return 0;
    struct shared_file *file = &channel->files[index];
    file->tid = gettid();
    file->descriptor = descriptor;
    snprintf(file->path, sizeof file->path, "%s", path);
    file->state = FILE_OFFERED;
    channel->file_keys[index] = key;
    channel_ring_doorbell(channel);
    while (file->state == FILE_OFFERED && !recorder_is_gone(channel))
        channel_wait(&file->state, FILE_OFFERED, 100);
    return index + 1;
}

/* The kernel marks the path of a file that no longer has it. */
static void remove_deletion_mark(char *path, const struct stat *status)
{
    static const char mark[] = " (deleted)";
    size_t length = strlen(path), mark_length = sizeof mark - 1;
    if (!status->st_nlink && length > mark_length && strcmp(path + length - mark_length, mark) == 0)
        path[length - mark_length] = 0;
}

static bool read_link(const char *link, char path[PATH_MAX])
{
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[MAX(length, 0)] = 0;
    return length > 0;
}

static bool is_elf_program(int descriptor)
{
    Elf32_Ehdr header;
    return pread(descriptor, &header, sizeof header, 0) == sizeof header &&
           memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
           (header.e_type == ET_DYN || header.e_type == ET_EXEC);
}

/* Adds an open file to those that the process has mapped. A mapping may extend past the end of its file, so
 * it is cut to fit. Other files than programs and libraries may be a JIT compiler's memory, which changes. */
static void add_file(struct source_process *process, int descriptor, const struct process_mapping *mapping)
{
    char path[PATH_MAX];
    AUTO_FREE struct backing *backing = calloc(1, sizeof *backing);
    struct stat *status = backing ? &backing->status : NULL;
    if (!backing || fstat(descriptor, status) != 0 || !is_elf_program(descriptor) ||
        (uint64_t)status->st_size <= mapping->offset ||
        !read_link(text_printf("/proc/thread-self/fd/%d", descriptor).text, path))
        return;
    remove_deletion_mark(path, status);
    if (!(backing->file = list_file(process->channel, descriptor, path, status)))
        return;
    backing->bytes = mmap(NULL, (size_t)status->st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (backing->bytes == MAP_FAILED)
        return;
    uint64_t size = MIN(mapping->end - mapping->start, (uint64_t)status->st_size - mapping->offset);
    struct region region = {mapping->start, round_up(mapping->start + size, CODE_PAGE_SIZE),
                            backing->bytes + mapping->offset, backing};
    backing->users = 1;
    backing = NULL;
    cut_out(&process->files, region.start, region.end);
    insert(&process->files, region);
    release(region.backing);
}

/* A JIT compiler maps its jitdump only so that a recorder learns of it. */
void code_note_mapping(struct source_thread *thread, uint64_t address, uint64_t size, int descriptor,
                       uint64_t offset)
{
    struct source_process *process = thread->process;
    struct short_text link = text_printf("/proc/%d/fd/%d", thread->tid, descriptor);
    struct code_message dump = {.start = address, .end = round_up(address + size, CODE_PAGE_SIZE)};
    struct stat status;
    if (thread->ring == &unread_ring || stat(link.text, &status) != 0 || !S_ISREG(status.st_mode))
        return;
    if (read_link(link.text, dump.data) && fnmatch("*/jit-[0-9]*.dump", dump.data, 0) == 0) {
        thread_send_code(thread, MESSAGE_JITDUMP, &dump, strlen(dump.data) + 1);
        thread->batch_left = 0;
        return;
    }
    /* Closing a descriptor of its own would release the locks that the program holds on the file. */
    int own = process->memory < 0 ? descriptor : open(link.text, O_RDONLY | O_CLOEXEC);
    pthread_mutex_lock(&process->code_lock);
    add_file(process, own, &(struct process_mapping){address, address + size, .offset = offset});
    pthread_mutex_unlock(&process->code_lock);
    if (process->memory >= 0 && own >= 0)
        close(own);
}

/* Adds the file that the kernel says is mapped at a guest address. That is needed for what QEMU maps itself,
 * and for what is made executable only later. The program itself may have no name, and then be open. */
static void add_file_at(const struct source_thread *thread, uint64_t address)
{
    struct source_process *process = thread->process;
    FILE *maps = fopen(text_printf("/proc/%d/maps", thread->tid).text, "re");
    AUTO_FREE char *line = NULL;
    uint64_t base = process->guest_base;
    bool is_found = false;
    struct process_mapping mapping;
    for (size_t room = 0; maps && !is_found && getline(&line, &room, maps) > 0;)
        is_found = proc_maps_parse(line, &mapping) && address + base >= mapping.start &&
                   address + base < mapping.end;
    if (maps)
        fclose(maps);
    if (!is_found || mapping.path[0] != '/' || mapping.path[1] == '/')
        return;
    mapping.start -= base;
    mapping.end -= base;
    struct stat status;
    char opened[PATH_MAX];
    bool is_open =
        process->program && read_link(process->program, opened) && strcmp(opened, mapping.path) == 0;
    const char *path = is_open ? process->program : mapping.path;
    int descriptor =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return;
    add_file(process, descriptor, &mapping);
    close(descriptor);
}

/* A file that the process no longer maps may have been cut short since, and reading it would then crash. */
static bool is_readable(const struct source_process *process, const struct backing *backing)
{
    struct stat now;
    return stat(process->channel->files[backing->file - 1].path, &now) != 0 ||
           now.st_ino != backing->status.st_ino ||
           (now.st_size == backing->status.st_size && now.st_mtim.tv_sec == backing->status.st_mtim.tv_sec &&
            now.st_mtim.tv_nsec == backing->status.st_mtim.tv_nsec);
}

/* The region that is announced is confined to the gap in which `address` lies, so that it does not hide pages
 * that were already sent. */
static void announce_file(struct source_thread *thread, const struct region *file, uint64_t address)
{
    region_list *announced = &thread->process->announced;
    size_t next = VEC_COUNT_UP_TO(announced, start, address);
    struct region region =
        region_part(file, next ? MAX(file->start, announced->items[next - 1].end) : file->start,
                    next < announced->count ? MIN(file->end, announced->items[next].start) : file->end);
    struct code_message message = {.start = region.start,
                                   .end = region.end,
                                   .offset = (uint64_t)(region.bytes - file->backing->bytes),
                                   .file = file->backing->file};
    thread_send_code(thread, MESSAGE_FILE, &message, 0);
    insert(announced, region);
}

/* The bytes of a page that must be as in a file for the page to count as a copy. */
struct page_span {
    size_t start, size;
};

/* A program may copy only its text, and leave the rest of a page zero. A few bytes could match by chance. */
static struct page_span filled_part(const uint8_t *page)
{
    enum { CONVINCING_SIZE = 64 };
    size_t start = 0, end = CODE_PAGE_SIZE;
    while (start < end && !page[start])
        start++;
    while (start < end && !page[end - 1])
        end--;
    return end - start < CONVINCING_SIZE ? (struct page_span){0, CODE_PAGE_SIZE}
                                         : (struct page_span){start, end - start};
}

/* Announces a page as the copy of a page of some file, if it is one that has the block at `address`. */
static bool announce_copy(struct source_thread *thread, const struct code_message *message, uint64_t address,
                          size_t size)
{
    const uint8_t *page = (const uint8_t *)message->data;
    uint64_t start = message->start;
    struct page_span span = filled_part(page);
    VEC_EACH (file, &thread->process->files) {
        if (!is_readable(thread->process, file->backing))
            continue;
        for (uint64_t at = file->start; at < file->end; at += CODE_PAGE_SIZE) {
            if (!matches(file, at + span.start, page + span.start, span.size) ||
                !matches(file, at + (address - start), page + (address - start), size))
                continue;
            /* Its neighbours were probably copied with it. Each block is compared before it runs. */
            uint64_t before = MIN(at - file->start, start);
            struct region moved = {start - before, start + (file->end - at),
                                   file->bytes + (at - before - file->start), file->backing};
            announce_file(thread, &moved, start);
            return true;
        }
    }
    return false;
}

/* A perf map has no times. Its size tells a decoder which of its lines were there before a page ran. */
static uint64_t size_of_perf_map(const struct source_thread *thread)
{
    struct stat status;
    pid_t pid = thread->process->pid;
    return stat(text_printf("/tmp/perf-%d.map", pid).text, &status) == 0 ||
                   stat(text_printf("/proc/%d/cwd/perf-%d.map", thread->tid, pid).text, &status) == 0
               ? (uint64_t)status.st_size
               : 0;
}

static void announce_page(struct source_thread *thread, struct code_message *page)
{
    region_list *announced = &thread->process->announced;
    const struct region *old = region_at(announced, page->start);
    page->is_update = old && !old->backing->file;
    page->map_size = size_of_perf_map(thread);
    thread_send_code(thread, MESSAGE_CODE, page, CODE_PAGE_SIZE);
    cut_out(announced, page->start, page->end);
    struct backing *backing = calloc(1, sizeof *backing + CODE_PAGE_SIZE);
    if (!backing)
        return;
    backing->users = 1;
    backing->bytes = memcpy(backing->page, page->data, CODE_PAGE_SIZE);
    insert(announced, (struct region){page->start, page->end, backing->bytes, backing});
    release(backing);
}

static void read_page(const struct source_process *process, struct code_message *page)
{
    uintptr_t at = process->guest_base + page->start;
    if (process->memory < 0)
        memcpy(page->data, (const void *)at, CODE_PAGE_SIZE); // NOLINT(performance-no-int-to-ptr)
    else if (pread(process->memory, page->data, CODE_PAGE_SIZE, (off_t)at) != CODE_PAGE_SIZE)
        memset(page->data, 0, CODE_PAGE_SIZE);
}

static bool file_matches(const struct source_process *process, uint64_t address, const uint8_t *code,
                         size_t size)
{
    const struct region *file = region_at(&process->files, address);
    return file && is_readable(process, file->backing) && matches(file, address, code, size);
}

/* A file that was once at an address counts only if the page is filled as in the file. For one that the
 * kernel confirms, the block is enough, as the rest of its page may be data or be patched. */
static void announce_within_page(struct source_thread *thread, uint64_t address, const uint8_t *code,
                                 size_t size)
{
    struct source_process *process = thread->process;
    const struct region *known = region_at(&process->announced, address);
    if (matches(known, address, code, size))
        return;
    uint64_t start = address - address % CODE_PAGE_SIZE;
    struct code_message page = {.start = start, .end = start + CODE_PAGE_SIZE};
    read_page(process, &page);
    memcpy(page.data + (address - start), code, size);
    struct page_span span = filled_part((const uint8_t *)page.data);
    bool is_of_file =
        !known && file_matches(process, address, code, size) &&
        file_matches(process, start + span.start, (const uint8_t *)page.data + span.start, span.size);
    if (!known && !is_of_file) {
        cut_out(&process->files, page.start, page.end);
        add_file_at(thread, address);
        is_of_file = file_matches(process, address, code, size);
    }
    if (is_of_file)
        announce_file(thread, region_at(&process->files, address), address);
    else if (known || !announce_copy(thread, &page, address, size))
        announce_page(thread, &page);
    process->code_version++;
}

void code_announce(struct source_thread *thread, struct shared_block *block, const uint8_t *code)
{
    struct source_process *process = thread->process;
    pthread_mutex_lock(&process->code_lock);
    for (size_t done = 0, part; done < block->size; done += part) {
        part = MIN(block->size - done, CODE_PAGE_SIZE - (block->address + done) % CODE_PAGE_SIZE);
        announce_within_page(thread, block->address + done, code + done, part);
    }
    /* Code that was patched, as by a debugger or a hook, still belongs to its file. */
    const struct region *known = region_at(&process->announced, block->address);
    const struct region *file =
        known && known->backing->file ? known : region_at(&process->files, block->address);
    if (file && block->size) {
        block->file = file->backing->file;
        block->offset = (uint64_t)(file->bytes - file->backing->bytes) + (block->address - file->start);
    }
    pthread_mutex_unlock(&process->code_lock);
}
