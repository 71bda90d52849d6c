/* An image is a file of code as a capture names it: a program, a library, a core or a memory dump. The file
 * itself (a `struct binary`) may be somewhere else on this machine, or missing. It is looked for on first
 * use, from any thread, so a capture that names a thousand libraries pays only for the ten that ran.
 *
 * Everything above this layer identifies code by its image and file offset. Those stay the same at whatever
 * address, and in whatever process, the code ran. */
#pragma once

#include "image/fingerprint.h"
#include "image/module.h"

#include <stdatomic.h>

enum { MAX_IMAGES = 0xfffe };

enum image_kind {
    IMAGE_FILE,
    IMAGE_ANONYMOUS, /* memory that no file backs; its offsets are its addresses */
    IMAGE_JIT,       /* a jitdump, which tells what was in such memory */
    IMAGE_MODULE,
    IMAGE_KERNEL_MADE, /* a trampoline, say, or a BPF program */
};

struct image {
    uint32_t id;                    /* from 1, in order of addition */
    char *name;                     /* as the capture spells it */
    struct build_id build_id;       /* as the capture gives it */
    struct fingerprint fingerprint; /* likewise, in place of a build id */
    bool is_local;                  /* `name` is a path on this machine, and is not searched for */
    char *held_path;                /* if set, the file is opened there, and is not searched for */
    bool is_unlisted;               /* `info` does not ask the user for it */
    enum image_kind kind;
    struct module_layout module;
    struct names names;
    struct images *images;

    pthread_mutex_t lock;
    atomic_bool tried_binary, tried_symbols;
    struct binary *binary;
    char *problem;     /* why there is no binary, or why it lacks some code */
    bool lacks_memory; /* that is the problem */
    struct symbols symbols;
};

/* All the images of a capture. A zeroed set is empty. */
struct images {
    VEC(struct image *) all;
    struct map by_name;
    struct finder finder;
    struct map kernel_addresses; /* of the kernel's symbols, by name, for linking modules */
};

/* The image with that name and build id (which may be NULL), added if it is new. */
struct image *images_intern(struct images *images, const char *name, const struct build_id *build_id,
                            struct error *error);

/* Adds an image that images_intern and images_find will not return. */
struct image *images_add(struct images *images, const char *name, const struct build_id *build_id,
                         struct error *error);
/* The same for a binary in memory, which the image takes over. Returns NULL if `binary` is. */
struct image *images_add_binary(struct images *images, const char *name, struct binary *binary,
                                struct error *error);
/* The image that was interned with this name and no build id, or NULL. */
struct image *images_find(const struct images *images, const char *name);
/* The same as images_intern, for a file that the user named on this machine. */
struct image *images_intern_local(struct images *images, const char *path, struct error *error);
void images_free(struct images *images);

/* Fails if a binary has been written to since it was mapped. A mapping shows such changes, so results could
 * mix old and new code. Call this after decoding. */
bool images_are_unchanged(const struct images *images, struct error *error);

static inline struct image *images_get(const struct images *images, uint32_t id)
{
    return images->all.items[id - 1];
}

/* The file behind an image, or NULL with the reason in `problem`. */
const struct binary *image_binary(struct image *image);

/* Sets the image's file, or NULL and the reason, so that it is not searched for. The image takes the binary
 * over. No other thread may be using the image. */
void image_set_binary(struct image *image, struct binary *binary, const char *problem);

/* Names a range of offsets, in case the file has no symbol table. Only before decoding. False if memory ran
 * out. */
bool image_add_name(struct image *image, uint64_t offset, uint64_t size, const char *text, size_t length);

/* The symbols have the binary's ELF addresses or, if the binary is missing, file offsets. */
const struct symbols *image_symbols(struct image *image);

/* The symbol that covers a file offset, or NULL; `within` gets the distance from its start. */
const struct symbol *image_symbol_at(struct image *image, uint64_t offset, uint64_t *within);
