#include "code/image.h"

static void image_free(struct image *image)
{
    symbols_free(&image->symbols);
    binary_close(image->binary);
    pthread_mutex_destroy(&image->lock);
    free(image->problem);
    free(image->name);
    free(image);
}

static struct image *add_image(struct images *images, const char *name, const struct build_id *build_id)
{
    struct image *image = calloc(1, sizeof *image);
    if (!image)
        return NULL;
    pthread_mutex_init(&image->lock, NULL);
    image->id = (uint32_t)images->all.count + 1;
    image->name = strdup(name);
    image->build_id = *build_id;
    image->images = images;
    if (image->name && VEC_PUSH(&images->all, image))
        return image;
    image_free(image);
    return NULL;
}

struct image *images_add(struct images *images, const char *name, const struct build_id *build_id,
                         struct error *error)
{
    if (images->all.count == MAX_IMAGES) {
        error_set(error, "the capture names more than %d binaries", MAX_IMAGES);
        return NULL;
    }
    struct image *image = add_image(images, name, build_id);
    if (!image)
        error_set(error, "out of memory");
    return image;
}

/* Leaves in `key` the first one that is free, if there is no such image. */
static struct image *look_up(const struct images *images, const char *name, const struct build_id *build_id,
                             uint64_t *key)
{
    for (*key = map_key_of_string(name); map_get(&images->by_name, *key); ++*key) {
        struct image *image = images_get(images, (uint32_t)map_get(&images->by_name, *key));
        if (strcmp(image->name, name) == 0 && build_id_equal(&image->build_id, build_id))
            return image;
    }
    return NULL;
}

struct image *images_find(const struct images *images, const char *name, const struct build_id *build_id)
{
    uint64_t key;
    return look_up(images, name, build_id ? build_id : &(struct build_id){0}, &key);
}

struct image *images_intern(struct images *images, const char *name, const struct build_id *build_id,
                            struct error *error)
{
    const struct build_id id = build_id ? *build_id : (struct build_id){0};
    uint64_t key;
    struct image *image = look_up(images, name, &id, &key);
    if (image)
        return image;
    image = images_add(images, name, &id, error);
    return image && (map_add(&images->by_name, key, image->id) || FAIL_MEMORY(error)) ? image : NULL;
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
    finder_free(&images->finder);
}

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

static void load_binary(struct image *image)
{
    struct error error;
    image->binary = image->is_local
                        ? binary_open(image->name, &error)
                        : finder_find(&image->images->finder, image->name, &image->build_id, &error);
    if (!image->binary)
        image->problem = strdup(error.message);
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

static void load_symbols(struct image *image)
{
    struct binary *debug = finder_find_debug_file(&image->images->finder, image->binary);
    symbols_load(&image->symbols, image->binary, debug);
    binary_close(debug);
}

const struct symbols *image_symbols(struct image *image)
{
    if (image_binary(image))
        run_once(image, &image->tried_symbols, load_symbols);
    return &image->symbols;
}

const struct symbol *image_symbol_at(struct image *image, uint64_t offset, uint64_t *within)
{
    uint64_t address;
    if (!image_binary(image) || !binary_address_of(image->binary, offset, &address))
        return NULL;
    const struct symbol *symbol = symbols_find(image_symbols(image), address);
    if (symbol)
        *within = address - symbol->start;
    return symbol;
}
