#include "image/binary.h"

#include "base/pages.h"
#include "base/unpacker.h"
#include "image/hex_file.h"

#include <elfutils/libdwelf.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MAX_SEGMENTS = 1 << 17, MAX_OVERLAP = 4 };

enum { PART_SIZE = 1 << 16 }; /* a multiple of any page size */

struct kept_parts {
    pthread_mutex_t lock;
    atomic_bool has_shrunk;
    atomic_bool is_kept[];
};

__attribute__((weak)) bool program_handles_sigbus(void)
{
    return false;
}

/* Keeps the parts from `first` up to `end`, or up to one that is kept already. */
static void keep_parts(const struct binary *binary, uint64_t first, uint64_t end)
{
    struct kept_parts *kept = binary->kept;
    pthread_mutex_lock(&kept->lock);
    uint64_t last = first;
    while (last < end && !kept->is_kept[last])
        last++;
    if (last > first && !pages_detach(binary->bytes + first * PART_SIZE,
                                      MIN(last * PART_SIZE, binary->size) - first * PART_SIZE))
        kept->has_shrunk = true;
    while (first < last)
        kept->is_kept[first++] = true;
    pthread_mutex_unlock(&kept->lock);
}

void binary_keep(const struct binary *binary, uint64_t offset, uint64_t size)
{
    if (!binary->kept || offset >= binary->size || !size)
        return;
    uint64_t end = (offset + MIN(size, binary->size - offset) - 1) / PART_SIZE + 1;
    for (uint64_t part = offset / PART_SIZE; part < end; part++)
        if (!binary->kept->is_kept[part])
            keep_parts(binary, part, end);
}

bool binary_is_unchanged(const struct binary *binary, struct error *error)
{
    if (binary->kept && binary->kept->has_shrunk)
        return FAIL(error, "%s: the file shrank while being read", binary->path);
    return !binary->version.size || file_is_unchanged(binary->path, &binary->version, error);
}

/* Returns the section that this one links to, or NULL. */
static Elf_Scn *keep_section(const struct binary *binary, Elf_Scn *section)
{
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header))
        return NULL;
    binary_keep(binary, header.sh_offset, header.sh_type == SHT_NOBITS ? 0 : header.sh_size);
    return header.sh_link ? elf_getscn(binary->elf, header.sh_link) : NULL;
}

/* libelf reads the tables of segments and of sections as it begins. A count that does not fit its field is
 * found elsewhere, and then all that follows is kept. */
static void keep_tables(const struct binary *binary)
{
    struct cursor in = binary_part(binary, 0, sizeof(Elf64_Ehdr));
    const uint8_t *identity = cursor_take(&in, offsetof(Elf64_Ehdr, e_entry));
    size_t word_size = identity && identity[EI_CLASS] == ELFCLASS32 ? 4 : 8;
    cursor_take(&in, word_size);
    uint64_t segments_at = cursor_number(&in, word_size), sections_at = cursor_number(&in, word_size);
    cursor_take(&in, 8); /* the flags and two sizes */
    uint64_t segments = cursor_u16(&in);
    cursor_take(&in, 2);
    uint64_t sections = cursor_u16(&in);
    if (!identity || identity[EI_DATA] != ELFDATA2LSB)
        binary_keep(binary, 0, UINT64_MAX);
    binary_keep(binary, segments_at, (segments == PN_XNUM ? MAX_SEGMENTS : segments) * sizeof(Elf64_Phdr));
    binary_keep(binary, sections_at, sections_at && !sections ? UINT64_MAX : sections * sizeof(Elf64_Shdr));
}

/* An object is small, and linking it reads nearly all of it. */
static void keep_names_and_notes(const struct binary *binary)
{
    size_t names = 0;
    GElf_Shdr header;
    elf_getshdrstrndx(binary->elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));)
        if (elf_ndxscn(section) == names || (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE))
            keep_section(binary, section);
    binary_keep(binary, 0, binary_is_object(binary) ? UINT64_MAX : 0);
}

/* Refuses headers that would make a small file cost unbounded time or memory. */
static bool check_extent(const struct binary *binary, size_t segment_count, struct error *error)
{
    if (segment_count > MAX_SEGMENTS)
        return FAIL(error, "%s: damaged ELF file: it has more than %d segments", binary->path, MAX_SEGMENTS);
    uint64_t total = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type != SHT_NOBITS && header.sh_size <= binary->size)
            total += header.sh_size;
    return total / MAX_OVERLAP <= binary->size ||
           FAIL(error, "%s: damaged ELF file: its sections lie on top of each other", binary->path);
}

/* A file that is cut short is still of use, so segments are cut to what it holds, and are not an error. */
static bool read_elf_headers(struct binary *binary, struct error *error)
{
    size_t count;
    elf_version(EV_CURRENT);
    keep_tables(binary);
    binary->elf = elf_memory((char *)binary->bytes, binary->size);
    if (!binary->elf || !gelf_getehdr(binary->elf, &binary->header) ||
        elf_getphdrnum(binary->elf, &count) != 0)
        return FAIL(error, "%s: damaged ELF file: %s", binary->path, elf_errmsg(-1));
    if (!check_extent(binary, count, error))
        return false;
    keep_names_and_notes(binary);
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr header = {0};
        bool is_read = gelf_getphdr(binary->elf, (int)i, &header);
        uint64_t size = MIN(header.p_filesz, binary->size - MIN(header.p_offset, binary->size));
        binary->is_cut_short |= !is_read || size < header.p_filesz;
        if (is_read && header.p_type == PT_NOTE)
            binary_keep(binary, header.p_offset, size);
        if (!is_read || header.p_type != PT_LOAD || header.p_offset > binary->size)
            continue;
        struct binary_segment segment = {header.p_vaddr, header.p_offset, size, header.p_flags & PF_X};
        if (!VEC_PUSH(&binary->segments, segment))
            return FAIL_MEMORY(error);
    }
    const void *id;
    ssize_t id_size = dwelf_elf_gnu_build_id(binary->elf, &id);
    if (id_size > 0)
        binary->build_id = build_id_from(id, (size_t)id_size);
    return true;
}

/* Maps a file or, if there is no descriptor, a copy of `content`, which may be NULL for zeros. The mapping is
 * private and writable, because libelf may convert data in place. */
static struct binary *map_binary(const char *path, int descriptor, const void *content, uint64_t size,
                                 struct error *error)
{
    struct binary *binary = calloc(1, sizeof *binary);
    int flags = MAP_PRIVATE | MAP_NORESERVE | (descriptor < 0 ? MAP_ANONYMOUS : 0);
    void *bytes;
    if (!binary || !(binary->path = strdup(path))) {
        error_set_memory(error);
    } else if (size == 0) {
        error_set(error, "%s: the file is empty", path);
    } else if ((bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, descriptor, 0)) == MAP_FAILED) {
        error_set_errno(error, "%s", path);
    } else {
        binary->bytes = content ? memcpy(bytes, content, size) : bytes;
        binary->size = size;
        return binary;
    }
    binary_close(binary);
    return NULL;
}

/* Reads the headers if the file is ELF; any other file is a raw dump. Closes the binary on failure. */
static struct binary *with_headers(struct binary *binary, struct error *error)
{
    if (!binary || binary->size < SELFMAG || memcmp(binary->bytes, ELFMAG, SELFMAG) != 0 ||
        read_elf_headers(binary, error))
        return binary;
    binary_close(binary);
    return NULL;
}

struct binary *binary_copy(const char *name, const void *bytes, uint64_t size, struct error *error)
{
    return with_headers(map_binary(name, -1, bytes, size, error), error);
}

bool binary_number_by_offset(struct binary *binary)
{
    return binary->elf || binary->segments.count ||
           VEC_PUSH(&binary->segments, (struct binary_segment){.size = binary->size, .executable = true});
}

struct binary *binary_bare(const char *name, const void *bytes, uint64_t size, struct error *error)
{
    struct binary *binary = map_binary(name, -1, bytes, size, error);
    if (!binary || binary_number_by_offset(binary) || FAIL_MEMORY(error))
        return binary;
    binary_close(binary);
    return NULL;
}

/* Distributions ship kernel modules compressed. Those are small, so they are decompressed into memory. */
static struct binary *unpack_module(const struct file *file, struct error *error)
{
    AUTO(buffer_free) struct buffer plain = {0};
    struct unpack_meter meter = unpack_meter_for(file->size);
    uint8_t start[PACKING_MAGIC_SIZE] = {0};
    if (!file_read(file, 0, start, MIN(sizeof start, file->size), error))
        return NULL;
    struct packed_range whole = {packing_of(start), file, 0, file->size};
    if (whole.packing == PACKING_NONE ? file_read_into(file, 0, file->size, &plain, error)
                                      : unpack_range(whole, &meter, &plain, NULL, error) == UNPACK_OK)
        return binary_copy(file->path, plain.bytes, plain.size, error);
    error_prefix(error, "%s: cannot unpack the module", file->path);
    return NULL;
}

/* The first part is kept at once, since it tells what kind of file this is. */
static struct binary *map_file(const struct file *file, struct error *error)
{
    struct binary *binary = map_binary(file->path, file->descriptor, NULL, file->size, error);
    if (!binary || program_handles_sigbus())
        return binary;
    binary->kept = or_memory_error(calloc(1, sizeof *binary->kept + file->size / PART_SIZE + 1), error);
    if (!binary->kept) {
        binary_close(binary);
        return NULL;
    }
    pthread_mutex_init(&binary->kept->lock, NULL);
    binary_keep(binary, 0, PART_SIZE);
    return binary;
}

struct binary *binary_open(const char *path, struct error *error)
{
    AUTO(file_close_at) struct file *file = file_open(path, error);
    if (!file)
        return NULL;
    const char *ending = strstr(path_file_name(path), ".ko.");
    if (ending && (!strcmp(ending, ".ko.xz") || !strcmp(ending, ".ko.gz") || !strcmp(ending, ".ko.zst")))
        return unpack_module(file, error);
    struct binary *binary = map_file(file, error);
    if (binary && is_hex_file(binary)) {
        binary_close(binary);
        return hex_file_read(file, error);
    }
    if (binary)
        binary->version = file->version;
    return with_headers(binary, error);
}

void binary_close(struct binary *binary)
{
    if (!binary)
        return;
    elf_end(binary->elf);
    if (binary->bytes)
        munmap(binary->bytes, binary->size);
    if (binary->kept)
        pthread_mutex_destroy(&binary->kept->lock);
    free(binary->kept);
    VEC_FREE(&binary->segments);
    free(binary->path);
    free(binary);
}

bool binary_address_of(const struct binary *binary, uint64_t offset, uint64_t *address)
{
    VEC_EACH (segment, &binary->segments) {
        if (offset - segment->offset < segment->size) {
            *address = segment->address + (offset - segment->offset);
            return true;
        }
    }
    *address = offset;
    return binary_is_object(binary) && offset < binary->size;
}

static const struct binary_segment *segment_at(const struct binary *binary, uint64_t address)
{
    VEC_EACH (segment, &binary->segments)
        if (address - segment->address < segment->size)
            return segment;
    return NULL;
}

bool binary_offset_of(const struct binary *binary, uint64_t address, uint64_t *offset)
{
    const struct binary_segment *segment = segment_at(binary, address);
    *offset = segment ? segment->offset + (address - segment->address) : address;
    return segment || (binary_is_object(binary) && address < binary->size);
}

const char *binary_section_name(const struct binary *binary, Elf_Scn *section, GElf_Shdr *header)
{
    size_t names;
    if (!gelf_getshdr(section, header) || elf_getshdrstrndx(binary->elf, &names) != 0)
        return "";
    const char *name = elf_strptr(binary->elf, names, header->sh_name);
    return name ? name : "";
}

static Elf_Scn *find_section(const struct binary *binary, const char *name, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));)
        if (strcmp(binary_section_name(binary, section, header), name) == 0)
            return section;
    return NULL;
}

bool binary_code_address_of(const struct binary *binary, uint64_t offset, uint64_t *address)
{
    if (!binary_is_object(binary))
        return binary_address_of(binary, offset, address);
    GElf_Shdr text;
    if (!find_section(binary, ".text", &text) || offset < text.sh_offset || offset >= binary->size)
        return false;
    *address = offset - text.sh_offset;
    return *address < text.sh_size;
}

struct symtab symtab_open(const struct binary *binary, const char *section)
{
    struct symtab table = {.elf = binary->elf};
    table.data = elf_getdata(binary_section(binary, section, &table.header), NULL);
    return table;
}

bool symtab_get(struct symtab *table, size_t index)
{
    if (!table->data || !gelf_getsym(table->data, (int)index, &table->entry))
        return false;
    const char *name = elf_strptr(table->elf, table->header.sh_link, table->entry.st_name);
    table->name = name ? name : "";
    return true;
}

bool symtab_is_in_code(const struct symtab *table, GElf_Shdr *section)
{
    bool says_code = GELF_ST_TYPE(table->entry.st_info) == STT_FUNC || table->name[0] == '$';
    return gelf_getshdr(elf_getscn(table->elf, table->entry.st_shndx), section) &&
           (section->sh_flags & (says_code ? SHF_EXECINSTR | SHF_ALLOC : SHF_EXECINSTR));
}

bool binary_has_symbol(const struct binary *binary, const char *name)
{
    for (struct symtab table = symtab_open(binary, ".symtab"); symtab_next(&table);)
        if (strcmp(table.name, name) == 0)
            return true;
    return false;
}

struct cursor binary_bytes_at(const struct binary *binary, uint64_t address)
{
    const struct binary_segment *segment = segment_at(binary, address);
    uint64_t within = segment ? address - segment->address : 0;
    return segment ? binary_part(binary, segment->offset + within, segment->size - within)
                   : cursor_over("", 0);
}

Elf_Scn *binary_section(const struct binary *binary, const char *name, GElf_Shdr *header)
{
    /* Relocations link to symbols, and those to their names. */
    Elf_Scn *section = find_section(binary, name, header);
    keep_section(binary, keep_section(binary, keep_section(binary, section)));
    return section;
}

bool binary_has_code(const struct binary *binary)
{
    GElf_Shdr text;
    return !find_section(binary, ".text", &text) || text.sh_type != SHT_NOBITS;
}

bool binary_has_symbol_table(const struct binary *binary)
{
    return find_section(binary, ".symtab", &(GElf_Shdr){0});
}

bool binary_has_dwarf(const struct binary *binary)
{
    GElf_Shdr info;
    return (find_section(binary, ".debug_info", &info) || find_section(binary, ".zdebug_info", &info)) &&
           info.sh_type != SHT_NOBITS;
}
