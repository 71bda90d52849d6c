/* Writes different code at one address, again and again, and runs it. Then does so over its own file. */
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

enum { PAGE_SIZE = 4096, VERSIONS = 5 };

#if defined(__aarch64__)
static const uint32_t increment = 0x11000400, leave = 0xd65f03c0;
#elif defined(__arm__)
static const uint32_t increment = 0xe2800001, leave = 0xe12fff1e;
#elif defined(__i386__)
static const uint32_t increment = 0x9001c083, leave = 0x909090c3;
#else
static const uint32_t increment = 0x9001c783, leave = 0x90c3f889;
#endif

#ifdef __i386__
typedef __attribute__((regparm(1))) int function(int);
#else
typedef int function(int);
#endif

/* Bytes of the program's file that become code. */
static const uint32_t in_file[PAGE_SIZE / 4] __attribute__((aligned(PAGE_SIZE))) = {1};

static int run(uint32_t *code, int increments)
{
    for (int i = 0; i < increments; i++)
        code[i] = increment;
    code[increments] = leave;
    __builtin___clear_cache((char *)code, (char *)(code + increments + 1));
    return ((function *)code)(0);
}

int main(void)
{
    const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    uint32_t *pages = mmap(NULL, 2 * PAGE_SIZE, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint32_t *volatile patched = (uint32_t *)in_file;
    int total = 0;
    for (int version = 1; version <= VERSIONS; version++)
        total += run(pages + PAGE_SIZE / 4 - 3, version);
    mprotect(patched, PAGE_SIZE, all);
    printf("%d\n", total + run(patched, 7));
    return 0;
}
