#include "fuzz.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* No input may reach a server, or the user's caches. run.py gives the folder, and removes it. */
int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count, (void)arguments;
    const char *folder = getenv("UNSPOOL_FUZZ_FOLDER");
    REQUIRE(folder && "run.py starts the targets");
    REQUIRE(chdir(folder) == 0);
    REQUIRE(unsetenv("DEBUGINFOD_URLS") == 0 && unsetenv("PERF_BUILDID_DIR") == 0);
    REQUIRE(setenv("HOME", folder, true) == 0 && setenv("TMPDIR", folder, true) == 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_one(cursor_over(bytes, size));
    return 0;
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, what);
    abort();
}

static void make_folders(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *folder = strndup(path, (size_t)(slash - path));
        mkdir(folder, 0700);
    }
}

/* A new file, because some file systems write a truncated one to the disk as it is closed. */
bool fuzz_try_write(const char *path, struct cursor bytes)
{
    if (unlink(path) != 0)
        make_folders(path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return false;
    bool is_written = write_fully(descriptor, bytes.at, cursor_left(&bytes));
    return close(descriptor) == 0 && is_written;
}

void fuzz_write(const char *path, struct cursor bytes)
{
    REQUIRE(fuzz_try_write(path, bytes));
}

struct cursor fuzz_part(struct cursor *input)
{
    size_t size = cursor_u16(input);
    return cursor_part(input, MIN(size, cursor_left(input)));
}

char *fuzz_text(struct cursor bytes)
{
    char *text = calloc(cursor_left(&bytes) + 1, 1);
    REQUIRE(text);
    return memcpy(text, bytes.at, cursor_left(&bytes));
}
