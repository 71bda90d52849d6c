#include "base/output_file.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_SPARE_NAMES = 100 };

/* The path of `name` in the folder that holds `path`, to be freed. */
static char *path_beside(const char *path, const char *name)
{
    char *beside;
    int folder_length = name[0] == '/' ? 0 : (int)(path_file_name(path) - path);
    return asprintf(&beside, "%.*s%s", folder_length, path, name) < 0 ? NULL : beside;
}

static bool is_in_proc(const char *path)
{
    AUTO_FREE char *folder = path_beside(path, ".");
    struct statfs system;
    return folder && statfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Follows symbolic links, so that the output replaces the file and not the link. It stops at a link in /proc,
 * which stands for an open file rather than for a path. */
static char *follow_links(const char *path)
{
    char *target = strdup(path), link[PATH_MAX];
    for (int i = 0; target && i < MAX_LINKS && !is_in_proc(target); i++) {
        ssize_t length = readlink(target, link, sizeof link - 1);
        if (length < 0)
            break;
        link[length] = 0;
        char *next = path_beside(target, link);
        free(target);
        target = next;
    }
    return target;
}

/* Where the file system lacks O_TMPFILE, this makes a file and unlinks it at once. */
static int open_nameless(const char *target)
{
    AUTO_FREE char *folder = path_beside(target, "."), *pattern = path_beside(target, ".unspool-XXXXXX");
    if (!folder || !pattern)
        return -1;
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0 && (descriptor = mkostemp(pattern, O_CLOEXEC)) >= 0)
        unlink(pattern);
    return descriptor;
}

static int open_path(struct output_file *file, const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if ((!exists && (errno != ENOENT || !path[0])) || !(file->target = follow_links(path)))
        return -1;
    if (!exists || (S_ISREG(status.st_mode) && !is_in_proc(file->target)))
        return exists && access(path, W_OK) != 0 ? -1 : open_nameless(file->target);
    free(file->target);
    file->target = NULL;
    return open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | (S_ISREG(status.st_mode) ? O_APPEND : 0));
}

bool output_path_is_stream(const char *path)
{
    struct stat status;
    return path && (strcmp(path, "-") == 0 ||
                    (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)));
}

bool output_paths_collide(const char *first, const char *second)
{
    AUTO_FREE char *a = follow_links(first), *b = follow_links(second);
    if (!a || !b || strcmp(path_file_name(a), path_file_name(b)) != 0)
        return false;
    AUTO_FREE char *folder_of_a = path_beside(a, "."), *folder_of_b = path_beside(b, ".");
    struct stat one, other;
    return folder_of_a && folder_of_b && stat(folder_of_a, &one) == 0 && stat(folder_of_b, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

bool output_file_open(struct output_file *file, const char *path, struct error *error)
{
    bool is_standard = !path || strcmp(path, "-") == 0;
    *file = (struct output_file){.name = strdup(is_standard ? "the output" : path)};
    if (!file->name)
        return FAIL_MEMORY(error);
    file->descriptor = is_standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : open_path(file, path);
    if (file->descriptor >= 0)
        return true;
    error_set_errno(error, "cannot write %s", file->name);
    output_file_close(file);
    return false;
}

bool output_file_is_standard(const struct output_file *file)
{
    struct stat ours, standard;
    return fstat(file->descriptor, &ours) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
           ours.st_dev == standard.st_dev && ours.st_ino == standard.st_ino;
}

bool output_file_drain(struct output_file *file, struct buffer *buffer, struct error *error)
{
    return buffer_drain(buffer, file->descriptor, error) ||
           (!buffer->failed && FAIL_ERRNO(error, "cannot write %s", file->name));
}

bool copy_to_new_file(int descriptor, const char *path, mode_t mode)
{
    int copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (copy < 0)
        return false;
    off_t offset = 0;
    ssize_t count;
    while ((count = sendfile(copy, descriptor, &offset, INT_MAX / 2)) > 0)
        continue;
    if (close(copy) == 0 && count == 0)
        return true;
    unlink(path);
    return false;
}

/* A file that was unlinked cannot be linked again, and some file systems have no links, so it may be copied.
 */
static bool give_name(int descriptor, const char *path)
{
    return linkat(AT_FDCWD, text_printf("/proc/self/fd/%d", descriptor).text, AT_FDCWD, path,
                  AT_SYMLINK_FOLLOW) == 0 ||
           (errno != EEXIST && copy_to_new_file(descriptor, path, 0666));
}

/* Only rename replaces a file in one step, so the file first gets a spare name. */
static bool give_spare_name(struct output_file *file, size_t number)
{
    /* A network file system tells of a full disk only when a descriptor is closed. */
    int copy = dup(file->descriptor);
    if (copy >= 0 && close(copy) != 0)
        return false;
    for (int i = 0; i < MAX_SPARE_NAMES; i++) {
        file->spare = path_beside(file->target, text_printf(".unspool-%d-%zu-%d", getpid(), number, i).text);
        if (file->spare && give_name(file->descriptor, file->spare))
            return true;
        free(file->spare);
        file->spare = NULL;
        if (errno != EEXIST)
            break;
    }
    return false;
}

bool output_file_set_aside(struct output_file *file, size_t number, struct error *error)
{
    if (file->target && !give_spare_name(file, number))
        return FAIL_ERRNO(error, "cannot write %s", file->name);
    close(file->descriptor);
    file->descriptor = -1;
    return true;
}

static bool put_in_place(struct output_file *file)
{
    if (!file->spare && !give_spare_name(file, 0))
        return false;
    AUTO_FREE char *spare = file->spare;
    file->spare = NULL;
    struct stat old;
    if (stat(file->target, &old) == 0)
        chmod(spare, old.st_mode & ACCESSPERMS);
    if (rename(spare, file->target) == 0)
        return true;
    unlink(spare);
    return false;
}

sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

void restore_signals(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

bool output_file_commit(struct output_file *file, struct error *error)
{
    sigset_t before = block_signals();
    bool ok = !file->target || put_in_place(file) || FAIL_ERRNO(error, "cannot write %s", file->name);
    restore_signals(&before);
    return ok;
}

bool output_file_save(const char *path, struct buffer *content, struct error *error)
{
    AUTO(output_file_close) struct output_file file = {0};
    return output_file_open(&file, path, error) && output_file_drain(&file, content, error) &&
           output_file_commit(&file, error);
}

void output_file_close(struct output_file *file)
{
    if (file->name && file->descriptor >= 0)
        close(file->descriptor);
    if (file->spare)
        unlink(file->spare);
    free(file->spare);
    free(file->name);
    free(file->target);
    *file = (struct output_file){0};
}
