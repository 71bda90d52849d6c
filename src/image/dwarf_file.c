#include "image/dwarf_file.h"

#include "base/pages.h"
#include "base/sort.h"
#include "base/unpacker.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <sys/mman.h>
#include <unistd.h>

/* Adds the functions that lie in sections of data, and finds out what the symbols say of address 0. */
static bool read_function_symbols(struct dwarf_file *file)
{
    uint64_t thumb_bit = binary_architecture(file->binary)->has_thumb;
    bool has_size_at_zero = false, has_section_at_zero = false;
    GElf_Shdr section;
    VEC_EACH (range, &file->code)
        has_section_at_zero |= !range->start;
    for (struct symtab table = symtab_open(file->binary, ".symtab"); symtab_next(&table);) {
        uint64_t start = table.entry.st_value & ~thumb_bit, end = start + table.entry.st_size;
        bool is_function = GELF_ST_TYPE(table.entry.st_info) == STT_FUNC;
        bool marks_code = table.name[0] == '$' && table.name[1] != 'd';
        if (!(is_function || (marks_code && !start)) || !symtab_is_in_code(&table, &section))
            continue;
        file->has_code_at_zero |= !start;
        has_size_at_zero |= !start && end;
        if ((!(section.sh_flags & SHF_EXECINSTR) &&
             !VEC_PUSH(&file->code, (struct address_range){start, end})) ||
            (has_section_at_zero && end != UINT64_MAX && !map_add(&file->function_ends, end, 1)))
            return false;
    }
    if (!has_size_at_zero)
        map_free(&file->function_ends);
    return true;
}

/* Lists the ranges of code, so that dwarf_file_has_code_at needs only one binary search. */
static bool find_code(struct dwarf_file *file, struct error *error)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->binary->elf, section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR))
            continue;
        uint64_t start = binary_section_address(file->binary, &header);
        if (!VEC_PUSH(&file->code, (struct address_range){start, start + header.sh_size}))
            return FAIL_MEMORY(error);
    }
    if (!binary_is_object(file->binary) && !read_function_symbols(file))
        return FAIL_MEMORY(error);
    VEC_SORT(&file->code, by_two_leading_keys);
    for (size_t i = 1; i < file->code.count; i++)
        file->code.items[i].end = MAX(file->code.items[i].end, file->code.items[i - 1].end);
    return true;
}

static bool find_line_programs(struct dwarf_file *file, struct error *error)
{
    GElf_Shdr header;
    Elf_Scn *programs = binary_section(file->binary, ".debug_line", &header);
    file->line_programs =
        elf_getdata(programs ? programs : binary_section(file->binary, ".zdebug_line", &header), NULL);
    if (programs && (header.sh_flags & SHF_COMPRESSED))
        return FAIL(error, "%s: libdw cannot decompress its DWARF; objcopy --decompress-debug-sections can",
                    file->binary->path);
    return (file->line_programs && file->line_programs->d_buf) ||
           FAIL(error, "%s: its DWARF has no line table", file->binary->path);
}

/* The size that a compressed section claims to have, with SHF_COMPRESSED or as an older .zdebug section; or
 * 0. */
static uint64_t unpacked_size(const struct binary *binary, Elf_Scn *section, const GElf_Shdr *header)
{
    GElf_Chdr packing;
    struct cursor in = binary_part(binary, header->sh_offset, sizeof packing);
    if (header->sh_flags & SHF_COMPRESSED)
        return gelf_getchdr(section, &packing) ? packing.ch_size : 0;
    return cursor_u32(&in) == load32("ZLIB") && !(header->sh_flags & SHF_ALLOC)
               ? __builtin_bswap64(cursor_u64(&in))
               : 0;
}

/* libdw decompresses every section as it opens the file, so a compression bomb must be caught before that. */
static bool check_packed_sections(const struct binary *binary, struct error *error)
{
    struct unpack_meter meter = unpack_meter_for(binary->size);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        uint64_t size = gelf_getshdr(section, &header) ? unpacked_size(binary, section, &header) : 0;
        if (size && !unpack_meter_add(&meter, header.sh_size, size, error))
            return FAIL_WITHIN(error, "%s: cannot read its DWARF", binary->path);
    }
    return true;
}

/* If the binary has its own DWARF, it is mapped a second time, because reading DWARF changes the mapping. */
static struct binary *find_file(struct finder *finder, const struct binary *binary, struct error *error)
{
    if (binary_has_dwarf(binary))
        return binary->version.size ? binary_open(binary->path, error)
                                    : binary_copy(binary->path, binary->bytes, binary->size, error);
    if (binary_is_object(binary)) {
        error_set(error, "%s has no line information, which a module must hold itself: build it with -g",
                  binary->path);
        return NULL;
    }
    error_set(error, "build it with -g, or name its debug file's folder with --binaries");
    struct binary *debug = finder_find_dwarf_file(finder, binary, error);
    if (!debug)
        error_prefix(error, "%s has no line information", binary->path);
    return debug;
}

/* DWARF needs only absolute relocations. Other types locate thread-local variables, and are skipped. */
static void relocate(const struct binary *object, Elf_Data *entries, Elf_Data *symbols, Elf_Data *target)
{
    const struct architecture *architecture = binary_architecture(object);
    GElf_Rela entry;
    for (int i = 0; gelf_getrela(entries, i, &entry); i++) {
        unsigned type = GELF_R_TYPE(entry.r_info);
        size_t width = type == architecture->absolute_relocations[1]   ? 8
                       : type == architecture->absolute_relocations[0] ? 4
                                                                       : 0;
        GElf_Sym symbol;
        GElf_Shdr home;
        if (entry.r_offset > target->d_size || width > target->d_size - entry.r_offset ||
            !gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol) ||
            !gelf_getshdr(elf_getscn(object->elf, symbol.st_shndx), &home))
            continue;
        uint64_t value =
            (home.sh_flags & SHF_ALLOC ? home.sh_offset : 0) + symbol.st_value + (uint64_t)entry.r_addend;
        memcpy((uint8_t *)target->d_buf + entry.r_offset, &value, width);
    }
}

/* Relocating such a section would overwrite headers that libelf has already checked, and goes on trusting. */
static bool covers_headers(const struct binary *object, const GElf_Shdr *section)
{
    size_t count = 0;
    elf_getshdrnum(object->elf, &count);
    uint64_t table = object->header.e_shoff;
    return section->sh_offset < sizeof(Elf64_Ehdr) ||
           (section->sh_offset < table + count * sizeof(Elf64_Shdr) &&
            table < section->sh_offset + section->sh_size);
}

/* A kernel module's DWARF is not yet linked. This links it as if each section's address were its file
 * offset. */
static bool link_dwarf(const struct binary *object, struct error *error)
{
    if (!binary_architecture(object)->absolute_relocations[1])
        return FAIL(error, "%s is not linked, so its line information has no addresses", object->path);
    GElf_Shdr header, target_header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(object->elf, section));) {
        bool has_entries = gelf_getshdr(section, &header) && header.sh_type == SHT_RELA;
        Elf_Scn *target = has_entries ? elf_getscn(object->elf, header.sh_info) : NULL;
        if (!gelf_getshdr(target, &target_header) || (target_header.sh_flags & SHF_ALLOC))
            continue;
        if (covers_headers(object, &target_header))
            return FAIL(error, "%s: damaged ELF file: its DWARF lies on top of its headers", object->path);
        if ((target_header.sh_flags & SHF_COMPRESSED) && elf_compress(target, 0, 0) < 0)
            return FAIL(error, "%s: cannot decompress its DWARF: %s", object->path, elf_errmsg(-1));
        Elf_Data *data = elf_getdata(target, NULL);
        if (data && data->d_buf)
            relocate(object, elf_getdata(section, NULL),
                     elf_getdata(elf_getscn(object->elf, header.sh_link), NULL), data);
    }
    return true;
}

/* Decompresses the sections before libdw would, in order to give back the pages that each was read from.
 * Where variables live is never needed, and is often a third of the DWARF, so that is hidden from libdw. */
static void unpack_sections(const struct binary *binary)
{
    uint64_t page = (uint64_t)getpagesize();
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        const char *name = binary_section_name(binary, section, &header);
        if (strncmp(name, ".debug_", 7) != 0 || !(header.sh_flags & SHF_COMPRESSED) ||
            covers_headers(binary, &header))
            continue;
        uint64_t start = round_up(header.sh_offset, page),
                 end = (header.sh_offset + header.sh_size) / page * page;
        if (strncmp(name, ".debug_loc", 10) == 0) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        } else if (elf_compress(section, 0, 0) > 0 && binary->version.size && start < end) {
            madvise((void *)(binary->bytes + start), end - start, MADV_DONTNEED);
        }
    }
}

/* libdw may read any section of DWARF, except those that say where variables live. */
static void keep_sections(const struct binary *binary)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        const char *name = binary_section_name(binary, section, &header);
        if (strstr(name, "debug") && strncmp(name, ".debug_loc", 10) != 0)
            binary_keep(binary, header.sh_offset, header.sh_type == SHT_NOBITS ? 0 : header.sh_size);
    }
}

static Dwarf *begin_dwarf(const struct binary *binary, bool must_link, struct error *error)
{
    keep_sections(binary);
    if (!binary_is_unchanged(binary, error) || !check_packed_sections(binary, error) ||
        (must_link && !link_dwarf(binary, error)))
        return NULL;
    if (!must_link)
        unpack_sections(binary);
    Dwarf *dwarf = dwarf_begin_elf(binary->elf, DWARF_C_READ, NULL);
    if (!dwarf)
        error_set(error, "%s: cannot read its DWARF: %s", binary->path, dwarf_errmsg(-1));
    return dwarf;
}

static uint64_t size_of_sections(Dwarf *dwarf)
{
    uint64_t size = 0;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(dwarf_getelf(dwarf), section));) {
        const Elf_Data *data = elf_rawdata(section, NULL);
        size += data && data->d_buf ? data->d_size : 0;
    }
    return size;
}

static bool has_supplementary(Dwarf *dwarf)
{
    const char *name;
    const void *id;
    return dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &id) > 0;
}

/* libdw would look for this file itself, but it would open even a FIFO, and say nothing if the file is
 * missing. */
static bool open_supplementary(struct dwarf_file *file, struct finder *finder, struct error *error)
{
    const char *name;
    const void *id;
    ssize_t id_size = dwelf_dwarf_gnu_debugaltlink(file->dwarf, &name, &id);
    if (id_size <= 0)
        return true;
    const struct build_id build_id = build_id_from(id, (size_t)id_size);
    file->shared_binary = finder_find_shared_dwarf(finder, file->binary, name, &build_id, error);
    file->shared = file->shared_binary ? begin_dwarf(file->shared_binary, false, error) : NULL;
    if (!file->shared || (has_supplementary(file->shared) && !FAIL(error, "it names yet another file")))
        return FAIL_WITHIN(error, "%s: part of its DWARF is in %s", file->binary->path, name);
    dwarf_setalt(file->dwarf, file->shared);
    return true;
}

/* libdw maps the file of a split unit itself. Such a file is small, unless it is a package of all the units.
 */
static bool keep_split_file(struct dwarf_file *file, Dwarf *split)
{
    size_t size = 0;
    char *bytes = split == file->last_split || program_handles_sigbus()
                      ? NULL
                      : elf_rawfile(dwarf_getelf(split), &size);
    file->last_split = split;
    return !bytes || (uintptr_t)bytes % (uintptr_t)getpagesize() || pages_detach(bytes, size);
}

bool dwarf_find_content(struct dwarf_file *file, Dwarf_Die *unit, Dwarf_Die *content)
{
    uint8_t type = 0;
    if (dwarf_cu_info(unit->cu, NULL, &type, NULL, content, NULL, NULL, NULL) != 0 ||
        type != DW_UT_skeleton || !content->cu) {
        file->lacks_split_unit |= type == DW_UT_skeleton && !dwarf_haschildren(unit);
        *content = *unit;
        return true;
    }
    Dwarf *split = dwarf_cu_getdwarf(content->cu);
    if (!keep_split_file(file, split))
        return false;
    file->source_size += size_of_sections(split);
    return !has_supplementary(split);
}

bool dwarf_file_open(struct dwarf_file *file, struct finder *finder, const struct binary *binary,
                     struct error *error)
{
    if (!(file->binary = find_file(finder, binary, error)))
        return false;
    if (!build_id_equal(&file->binary->build_id, &binary->build_id))
        return FAIL(error, "%s: the file was replaced while being read", binary->path);
    if (binary_is_object(file->binary) && !binary_is_object(binary))
        return FAIL(error, "%s is not linked, so its line information has no addresses", file->binary->path);
    if (!(file->dwarf = begin_dwarf(file->binary, binary_is_object(binary), error)))
        return false;
    file->source_size = size_of_sections(file->dwarf);
    return find_code(file, error) && find_line_programs(file, error) &&
           open_supplementary(file, finder, error);
}

void dwarf_file_close(struct dwarf_file *file)
{
    dwarf_end(file->dwarf);
    dwarf_end(file->shared);
    binary_close(file->binary);
    binary_close(file->shared_binary);
    VEC_EACH (path, &file->paths)
        free(*path);
    VEC_FREE(&file->paths);
    VEC_FREE(&file->code);
    map_free(&file->function_ends);
    map_free(&file->path_by_spelling);
    map_free(&file->path_by_text);
}

bool dwarf_file_has_code_at(const struct dwarf_file *file, uint64_t address)
{
    size_t before = VEC_COUNT_UP_TO(&file->code, start, address);
    return before && address < file->code.items[before - 1].end;
}

bool dwarf_file_has_range(const struct dwarf_file *file, uint64_t start, uint64_t end)
{
    return dwarf_file_has_code_at(file, start) &&
           (start ||
            (file->has_code_at_zero && (!file->function_ends.count || map_get(&file->function_ends, end))));
}

/* Removes "." and "folder/.." in place, so that units which reach one header by different paths agree. */
static void simplify_path(char *path)
{
    char *first = path + (path[0] == '/'), *floor = first, *out = first;
    for (const char *in = first; *in; in += strspn(in, "/")) {
        size_t length = strcspn(in, "/");
        bool goes_up = length == 2 && in[0] == '.' && in[1] == '.';
        if (goes_up && out > floor) {
            while (out > floor && *--out != '/')
                continue;
        } else if (length > 1 || (length && in[0] != '.')) {
            if (out > first)
                *out++ = '/';
            memmove(out, in, length);
            out += length;
            floor = goes_up ? out : floor;
        }
        in += length;
    }
    *out = 0;
}

/* Returns 1 + the index of the file's full path in `paths`, or 0 if memory ran out. */
static uint64_t intern_path(struct dwarf_file *file, Dwarf_Files *files, const char *spelling)
{
    const char *const *folders;
    size_t count;
    const char *home = dwarf_getsrcdirs(files, &folders, &count) == 0 && count ? folders[0] : NULL;
    /* libdw has already put the compilation directory before the files that are directly in it. */
    bool is_whole = spelling[0] == '/' || !home || !home[0] ||
                    (strncmp(spelling, home, strlen(home)) == 0 && spelling[strlen(home)] == '/');
    char *path = is_whole ? strdup(spelling) : path_join(home, spelling);
    if (!path)
        return 0;
    simplify_path(path);
    uint64_t *number = map_at_key(&file->path_by_text, KEY_OF_TEXT(path));
    if (number && !*number && VEC_PUSH(&file->paths, path))
        return *number = file->paths.count;
    free(path);
    return number ? *number : 0;
}

const char *dwarf_file_path(struct dwarf_file *file, Dwarf_Die *unit, uint64_t number)
{
    Dwarf_Files *files;
    const char *spelling =
        dwarf_getsrcfiles(unit, &files, NULL) == 0 ? dwarf_filesrc(files, number, NULL, NULL) : NULL;
    if (!spelling || strcmp(spelling, "???") == 0)
        return "";
    uint64_t *known = map_at(&file->path_by_spelling, (uintptr_t)spelling);
    if (known && !*known)
        *known = intern_path(file, files, spelling);
    file->lacks_memory |= !known || !*known;
    return known && *known ? file->paths.items[*known - 1] : "";
}
