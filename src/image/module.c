#include "image/module.h"

#define NOT_LOADED UINT64_MAX

enum { MAX_CODE_SIZE = 1 << 28 };

/* `offsets` comes first, so that AUTO_FREE frees it. */
struct linker {
    VEC(uint64_t) offsets; /* from the module's address, by section index; or NOT_LOADED */
    const struct binary *object;
    struct module_layout layout;
    const struct map *addresses;
    uint64_t size;
    struct symtab symbols;
    uint8_t *code;
    size_t unresolved;
};

static uint64_t offset_of_section(const struct linker *linker, size_t index)
{
    return index < linker->offsets.count ? linker->offsets.items[index] : NOT_LOADED;
}

/* As in layout_sections in Linux's module loader, code comes first, in the file's order, and the .init
 * sections go elsewhere. On Arm the kernel enlarges .plt as it loads the module, so the offset of what
 * follows is unknown unless the recorder gave it. */
static bool lay_out(struct linker *linker, struct error *error)
{
    Elf *elf = linker->object->elf;
    bool is_known = !linker->layout.text_offset;
    GElf_Shdr header;
    for (size_t i = 0; elf_getscn(elf, i); i++) {
        const char *name = binary_section_name(linker->object, elf_getscn(elf, i), &header);
        if (!VEC_PUSH(&linker->offsets, NOT_LOADED))
            return FAIL_MEMORY(error);
        if (!name[0] || !(header.sh_flags & SHF_EXECINSTR) || strncmp(name, ".init", 5) == 0)
            continue;
        is_known &= strcmp(name, ".plt") != 0;
        if (linker->layout.text_offset && strcmp(name, ".text") == 0) {
            is_known = true;
            linker->size = linker->layout.text_offset;
        }
        if (!is_known)
            continue;
        if (MAX(header.sh_size, MAX(header.sh_addralign, linker->size)) > MAX_CODE_SIZE)
            return FAIL(error, "%s is damaged: its code has an impossible size", linker->object->path);
        *VEC_LAST(&linker->offsets) = round_up(linker->size, MAX(header.sh_addralign, 1));
        linker->size = *VEC_LAST(&linker->offsets) + header.sh_size;
    }
    return linker->size || FAIL(error, "%s does not tell where the kernel put its code; record with --kcore",
                                linker->object->path);
}

static void copy_sections(const struct linker *linker)
{
    for (size_t i = 0; i < linker->offsets.count; i++) {
        uint64_t offset = linker->offsets.items[i];
        Elf_Data *data = offset == NOT_LOADED ? NULL : elf_rawdata(elf_getscn(linker->object->elf, i), NULL);
        if (data && data->d_buf)
            memcpy(linker->code + offset, data->d_buf, data->d_size);
    }
}

/* Returns 0 if the address is unknown. */
static uint64_t address_of_symbol(struct linker *linker, size_t index)
{
    const GElf_Sym *symbol = &linker->symbols.entry;
    if (!symtab_get(&linker->symbols, index))
        return 0;
    if (symbol->st_shndx == SHN_UNDEF)
        return map_get_key(linker->addresses, KEY_OF_TEXT(linker->symbols.name));
    uint64_t section = offset_of_section(linker, symbol->st_shndx);
    return section == NOT_LOADED ? 0 : linker->layout.address + section + symbol->st_value;
}

/* Writes the distance to its target into one branch. Relocations of other instructions do not affect
 * decoding. */
static void relocate(struct linker *linker, const GElf_Rela *entry, uint64_t at)
{
    struct branch_field field = binary_architecture(linker->object)
                                    ->branch_field(GELF_R_TYPE(entry->r_info), at ? linker->code[at - 1] : 0);
    if (!field.width)
        return;
    uint64_t target = address_of_symbol(linker, GELF_R_SYM(entry->r_info));
    int64_t distance = (int64_t)(target + entry->r_addend - (linker->layout.address + at)) >> field.scale;
    /* For a target that is out of the branch's range, the kernel makes a stub, which is in no file. */
    if (!target || sign_extend(distance, field.width) != distance) {
        distance = (int64_t)(round_up(linker->size, 4) - at) >> field.scale;
        linker->unresolved++;
    }
    uint64_t mask = low_bits(field.width) << field.low;
    uint32_t word = (load32(linker->code + at) & ~mask) | ((uint64_t)distance << field.low & mask);
    memcpy(linker->code + at, &word, sizeof word);
}

static void relocate_all(struct linker *linker)
{
    GElf_Shdr header;
    GElf_Rela entry;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(linker->object->elf, section));) {
        bool has_entries = gelf_getshdr(section, &header) && header.sh_type == SHT_RELA;
        uint64_t start = has_entries ? offset_of_section(linker, header.sh_info) : NOT_LOADED;
        Elf_Data *data = start == NOT_LOADED ? NULL : elf_getdata(section, NULL);
        for (int i = 0; data && gelf_getrela(data, i, &entry); i++)
            if (entry.r_offset < linker->size && start + entry.r_offset + sizeof(uint32_t) <= linker->size)
                relocate(linker, &entry, start + entry.r_offset);
    }
}

static void add_functions(const struct linker *linker, struct names *names)
{
    uint64_t limit = names->text.size + binary_work_limit(linker->object->size);
    for (struct symtab table = linker->symbols; names->text.size < limit && symtab_next(&table);) {
        uint64_t section = offset_of_section(linker, table.entry.st_shndx);
        if (section != NOT_LOADED && GELF_ST_TYPE(table.entry.st_info) == STT_FUNC)
            (void)names_add(names, section + table.entry.st_value, table.entry.st_size, table.name,
                            strlen(table.name));
    }
}

struct binary *module_link(const struct binary *object, struct module_layout layout,
                           const struct map *addresses, struct names *names, size_t *unresolved,
                           struct error *error)
{
    AUTO_FREE struct linker linker = {.object = object, .layout = layout, .addresses = addresses};
    linker.symbols = symtab_open(object, ".symtab");
    if (!linker.symbols.data || !binary_is_object(object) || !binary_architecture(object)->branch_field) {
        error_set(error, "%s is no module for x86-64 or AArch64; record with --kcore", object->path);
        return NULL;
    }
    struct binary *linked =
        lay_out(&linker, error) ? binary_bare(object->path, NULL, linker.size, error) : NULL;
    if (!linked)
        return NULL;
    linker.code = linked->bytes;
    linked->build_id = object->build_id;
    copy_sections(&linker);
    relocate_all(&linker);
    add_functions(&linker, names);
    *unresolved = linker.unresolved;
    return linked;
}

bool module_list_sections(const struct binary *object, struct module_layout layout, module_sections *sections)
{
    AUTO_FREE struct linker linker = {.object = object, .layout = layout};
    if (!binary_is_object(object) || !lay_out(&linker, &(struct error){0}))
        return true;
    GElf_Shdr header;
    for (size_t i = 0; i < linker.offsets.count && gelf_getshdr(elf_getscn(object->elf, i), &header); i++)
        if (linker.offsets.items[i] != NOT_LOADED && header.sh_size &&
            !VEC_PUSH(sections, (struct binary_segment){linker.offsets.items[i], header.sh_offset,
                                                        header.sh_size, true}))
            return false;
    return true;
}
