#include "image/image.h"

static const struct build_id no_build_id;

static void image_free(struct image *image)
{
    symbols_free(&image->symbols);
    names_free(&image->names);
    binary_close(image->binary);
    pthread_mutex_destroy(&image->lock);
    free(image->problem);
    free(image->name);
    free(image->held_path);
    free(image);
}

struct image *images_add(struct images *images, const char *name, const struct build_id *build_id,
                         struct error *error)
{
    if (images->all.count == MAX_IMAGES) {
        error_set(error, "the capture names more than %d binaries", MAX_IMAGES);
        return NULL;
    }
    struct image *image = or_memory_error(malloc(sizeof *image), error);
    if (!image)
        return NULL;
    *image = (struct image){.id = (uint32_t)images->all.count + 1,
                            .name = strdup(name),
                            .build_id = *build_id,
                            .images = images,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    if (image->name && VEC_PUSH(&images->all, image))
        return image;
    image_free(image);
    error_set_memory(error);
    return NULL;
}

struct image *images_add_binary(struct images *images, const char *name, struct binary *binary,
                                struct error *error)
{
    struct image *image = binary ? images_add(images, name, &no_build_id, error) : NULL;
    if (image)
        image_set_binary(image, binary, NULL);
    else
        binary_close(binary);
    return image;
}

struct image *images_find(const struct images *images, const char *name)
{
    uint64_t id = map_get_key(&images->by_name, build_id_key(&no_build_id, name));
    return id ? images_get(images, (uint32_t)id) : NULL;
}

struct image *images_intern(struct images *images, const char *name, const struct build_id *build_id,
                            struct error *error)
{
    build_id = build_id ? build_id : &no_build_id;
    uint64_t *id = map_at_key(&images->by_name, build_id_key(build_id, name));
    if (!or_memory_error(id, error) || (!*id && !images_add(images, name, build_id, error)))
        return NULL;
    *id = *id ? *id : images->all.count;
    return images_get(images, (uint32_t)*id);
}

struct image *images_intern_local(struct images *images, const char *path, struct error *error)
{
    struct image *image = images_intern(images, path, NULL, error);
    if (image)
        image->is_local = true;
    return image;
}

void images_free(struct images *images)
{
    VEC_EACH (image, &images->all)
        image_free(*image);
    VEC_FREE(&images->all);
    map_free(&images->by_name);
    map_free(&images->kernel_addresses);
    finder_free(&images->finder);
}

bool images_are_unchanged(const struct images *images, struct error *error)
{
    VEC_EACH (image, &images->all) {
        /* A jitdump grows for as long as its process runs. */
        const struct binary *binary =
            (*image)->tried_binary && (*image)->kind != IMAGE_JIT ? (*image)->binary : NULL;
        if (binary && !binary_is_unchanged(binary, error))
            return false;
    }
    return true;
}

/* Like pthread_once, but with an argument, and cheap enough to call for every look-up. */
static void run_once(struct image *image, atomic_bool *done, void (*load)(struct image *))
{
    if (atomic_load_explicit(done, memory_order_acquire))
        return;
    pthread_mutex_lock(&image->lock);
    if (!atomic_load_explicit(done, memory_order_relaxed))
        load(image);
    atomic_store_explicit(done, true, memory_order_release);
    pthread_mutex_unlock(&image->lock);
}

/* Replaces the module's object file with its linked code. */
static void link_module(struct image *image, struct error *error)
{
    AUTO(binary_close_at) struct binary *object = image->binary;
    size_t unresolved = 0;
    image->binary = module_link(object, image->module, &image->images->kernel_addresses, &image->names,
                                &unresolved, error);
    if (unresolved)
        image->problem = strdup(
            "the targets of some of its branches are unknown; give --kallsyms, or record with --kcore");
}

static void refuse_if_changed(struct image *image, struct error *error)
{
    if (!image->fingerprint.code || fingerprints_agree(image->fingerprint, fingerprint_of(image->binary)))
        return;
    error_set(error, "%s has changed since it was recorded", image->binary->path);
    binary_close(image->binary);
    image->binary = NULL;
}

static void load_binary(struct image *image)
{
    struct error error;
    if (image->kind == IMAGE_ANONYMOUS) {
        image->problem = strdup("no file holds it; a jitdump would, or a memory dump given with --image");
        return;
    }
    const char *path = image->is_local ? image->name : image->held_path;
    image->binary = path ? binary_open(path, &error)
                         : finder_find(&image->images->finder, image->name, &image->build_id, &error);
    if (image->binary)
        refuse_if_changed(image, &error);
    if (image->binary && image->kind == IMAGE_MODULE)
        link_module(image, &error);
    if (image->binary)
        return;
    image->problem = strdup(error.message);
    image->lacks_memory = error.code == ERROR_MEMORY || !image->problem;
}

const struct binary *image_binary(struct image *image)
{
    run_once(image, &image->tried_binary, load_binary);
    return image->binary;
}

void image_set_binary(struct image *image, struct binary *binary, const char *problem)
{
    binary_close(image->binary);
    free(image->problem);
    symbols_free(&image->symbols);
    image->binary = binary;
    image->problem = binary ? NULL : strdup(problem);
    image->tried_binary = true;
    image->tried_symbols = false;
}

bool image_add_name(struct image *image, uint64_t offset, uint64_t size, const char *text, size_t length)
{
    return (!image->binary || binary_number_by_offset(image->binary)) &&
           names_add(&image->names, offset, size, text, length);
}

/* Names from the capture are used only if neither the binary nor a debug file has a symbol table. */
static void load_symbols(struct image *image)
{
    const struct binary *binary = image->binary ? image->binary : &(struct binary){0};
    AUTO(binary_close_at)
    struct binary *debug = binary->elf ? finder_find_debug_file(&image->images->finder, binary) : NULL;
    if (!debug && !binary_has_symbol_table(binary))
        names_to_symbols(&image->names, binary, &image->symbols);
    symbols_load(&image->symbols, binary, debug);
}

const struct symbols *image_symbols(struct image *image)
{
    image_binary(image);
    run_once(image, &image->tried_symbols, load_symbols);
    return &image->symbols;
}

const struct symbol *image_symbol_at(struct image *image, uint64_t offset, uint64_t *within)
{
    uint64_t address = offset;
    if (image_binary(image) && !binary_address_of(image->binary, offset, &address))
        return NULL;
    const struct symbol *symbol = symbols_find(image_symbols(image), address);
    if (symbol)
        *within = address - symbol->start;
    return symbol;
}
