#include "base/pages.h"

#include <sys/mman.h>

enum { HUGE_PAGE_SIZE = 2 << 20 };

void *pages_reserve(size_t size, bool large)
{
    size = round_up(size, HUGE_PAGE_SIZE);
    uint8_t *range = mmap(NULL, size + HUGE_PAGE_SIZE, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return NULL;
    size_t lead = round_up((uintptr_t)range, HUGE_PAGE_SIZE) - (uintptr_t)range;
    if (lead)
        munmap(range, lead);
    munmap(range + lead + size, HUGE_PAGE_SIZE - lead);
    if (large)
        madvise(range + lead, size, MADV_HUGEPAGE);
    return range + lead;
}

void pages_release(void *pages, size_t size)
{
    if (pages)
        munmap(pages, round_up(size, HUGE_PAGE_SIZE));
}
