#include "flow/module.h"

static bool holds_all_code(const struct mapping *mapping, const struct binary *binary)
{
    const struct binary_segment *first = NULL;
    VEC_EACH (segment, &binary->segments) {
        if (!segment->executable)
            continue;
        first = first ? first : segment;
        if (segment->offset < mapping->offset ||
            segment->offset + segment->size > mapping_offset_of(mapping, mapping->end) ||
            segment->address - segment->offset != first->address - first->offset)
            return false;
    }
    return first;
}

/* Code at a fixed address may branch to any other within reach. */
static bool stands_alone(const struct space *space, const struct mapping *mapping)
{
    const uint64_t reach = BIT(31);
    for (; space; space = space->beneath)
        VEC_EACH (other, &space->mappings)
            if (other->start != mapping->start && other->start < mapping->end + reach &&
                other->end + reach > mapping->start)
                return false;
    return true;
}

bool module_suits(const struct space *space, const struct mapping *mapping)
{
    if ((mapping->start | mapping->end) % MODULE_PAGE_SIZE || mapping->end - mapping->start > MODULE_START ||
        mapping->end >> 62)
        return false;
    const struct binary *binary = image_binary(mapping->image);
    if (!binary)
        return true;
    return binary->elf && holds_all_code(mapping, binary) &&
           (binary->header.e_type == ET_DYN ||
            (binary->header.e_type == ET_EXEC && stands_alone(space, mapping)));
}

struct module *module_make(const struct mapping *mapping)
{
    struct module *module = calloc(1, sizeof *module);
    struct mapping own = {MODULE_START, MODULE_START + (mapping->end - mapping->start), mapping->offset,
                          mapping->image};
    if (!module || !VEC_PUSH(&module->space.mappings, own)) {
        free(module);
        return NULL;
    }
    const struct binary *binary = image_binary(mapping->image);
    if (binary && binary->build_id.size) {
        module->build_id = binary->build_id;
        module->file_size = binary->size;
        module->path = strdup(binary->path);
    }
    return module;
}

void module_free(struct module *module)
{
    space_free(&module->space);
    free(module->path);
    free(module);
}

uint64_t module_hash(const struct mapping *mapping)
{
    const struct binary *binary = image_binary(mapping->image);
    return (map_key_of_string(binary ? binary->path : mapping->image->name) + mapping->offset) >> 1;
}

bool module_adopt(struct module *module, const struct mapping *mapping)
{
    struct mapping *own = module->space.mappings.items;
    const struct binary *binary = image_binary(mapping->image);
    if (own->offset != mapping->offset || own->end - own->start != mapping->end - mapping->start)
        return false;
    if (!own->image && module->path && binary && binary->size == module->file_size &&
        build_id_equal(&binary->build_id, &module->build_id) && strcmp(binary->path, module->path) == 0)
        own->image = mapping->image;
    return own->image == mapping->image;
}

void module_retire(struct module *module)
{
    module->space.mappings.items[0].image = NULL;
}
