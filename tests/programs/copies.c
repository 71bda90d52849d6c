/* Runs code that is a copy of a file's. The first argument says how the copy is made, and the second names a
 * library with the function `compute`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum { PAGE = 4096, PART = 256 };

/* It has a page to itself, whose rest is filled with ones, and refers to nothing outside it. */
__asm__(".pushsection moved_code, \"ax\"; .subsection 1; .balign 4096, 1; .popsection");
__attribute__((noipa, aligned(PAGE), section("moved_code"))) static int moved(int rounds)
{
    volatile int sum = 0;
    for (int i = 0; i < rounds; i++)
        sum += i;
    return sum;
}

static int move_text(int stays_in_place, size_t size)
{
    enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, ALL = PROT_READ | PROT_WRITE | PROT_EXEC };
    void *copy = memcpy(mmap(NULL, PAGE, ALL, ANONYMOUS, -1, 0), (void *)moved, size);
    if (stays_in_place)
        copy = mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)moved);
    return ((int (*)(int))copy)(5);
}

static int load_copy(const char *library, int is_in_memory)
{
    char path[64] = "./copy.so";
    int copy = is_in_memory ? memfd_create("library", 0) : open(path, O_WRONLY | O_CREAT, 0700);
    if (sendfile(copy, open(library, O_RDONLY), NULL, 1 << 30) <= 0)
        return -1;
    if (is_in_memory)
        sprintf(path, "/proc/self/fd/%d", copy);
    void *loaded = dlopen(path, RTLD_NOW);
    close(copy);
    unlink("./copy.so");
    return ((int (*)(int))dlsym(loaded, "compute"))(0);
}

int main(int count, char **words)
{
    int result =
        count > 2 ? load_copy(words[2], !strcmp(words[1], "memfd"))
                  : move_text(strstr(words[1], "in-place") != NULL, strstr(words[1], "part") ? PART : PAGE);
    return printf("%d\n", result) < 0;
}
