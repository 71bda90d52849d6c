#include "cli/output.h"

#include "cli/input.h"

#include <sys/stat.h>
#include <unistd.h>

static bool is_at(const struct stat *file, const char *path)
{
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

static bool is_among(const struct stat *file, const word_list *paths)
{
    VEC_EACH (path, paths)
        if (is_at(file, *path))
            return true;
    return false;
}

static bool is_input(const char *path, const struct invocation *call)
{
    struct stat file;
    return strcmp(path, "-") != 0 && stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           (is_at(&file, input_first_path(call)) || is_among(&file, &call->operands) ||
            is_among(&file, &call->input->images) || is_at(&file, call->input->vmlinux));
}

int output_open(struct output_file *file, const char *path, const char *binary_name,
                const struct invocation *call, struct error *error)
{
    if (path && is_input(path, call))
        return FAIL_USAGE(error, "%s is an input, which the output would replace", path);
    if (!output_file_open(file, path, error))
        return STATUS_FAILED;
    if (binary_name && isatty(file->descriptor))
        return FAIL_USAGE(error, "%s is not for a terminal; name a file with -o", binary_name);
    return STATUS_OK;
}
