#include "record/ring.h"

#include <sys/mman.h>
#include <unistd.h>

bool ring_map(struct ring *ring, int descriptor)
{
    size_t page_size = (size_t)getpagesize(), first_size = page_size + ring->records_size;
    uint8_t *first = mmap(NULL, first_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (first == MAP_FAILED)
        return false;
    ring->page = (struct perf_event_mmap_page *)first;
    ring->records = first + page_size;
    if (!ring->trace_size)
        return true;
    ring->page->aux_offset = first_size;
    ring->page->aux_size = ring->trace_size;
    /* The kernel overwrites a ring whose reader cannot write to it. */
    int protection = ring->mode == RING_STREAMING ? PROT_READ | PROT_WRITE : PROT_READ;
    uint8_t *trace = mmap(NULL, ring->trace_size, protection, MAP_SHARED, descriptor, (off_t)first_size);
    ring->trace = trace == MAP_FAILED ? NULL : trace;
    return ring->trace;
}

void ring_unmap(struct ring *ring)
{
    if (ring->trace)
        munmap(ring->trace, ring->trace_size);
    if (ring->page)
        munmap(ring->page, (size_t)getpagesize() + ring->records_size);
    ring->trace = ring->records = NULL;
    ring->page = NULL;
}

static struct ring_span span_of(uint8_t *bytes, size_t ring_size, uint64_t offset, uint64_t size)
{
    size_t at = offset % ring_size, first = MIN(size, ring_size - at);
    return (struct ring_span){offset, size, {{bytes + at, first}, {bytes, size - first}}};
}

void ring_take_records(struct ring *ring, struct buffer *records)
{
    uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE), tail = ring->page->data_tail;
    struct ring_span span = span_of(ring->records, ring->records_size, tail, head - tail);
    for (size_t i = 0; i < COUNT_OF(span.parts); i++)
        buffer_add(records, span.parts[i].iov_base, span.parts[i].iov_len);
    __atomic_store_n(&ring->page->data_tail, head, __ATOMIC_RELEASE);
}

static uint8_t byte_before_taken(const struct ring *ring, size_t distance)
{
    return ring->trace[(ring->taken - 1 - distance) % ring->trace_size];
}

/* Short of a whole lap, the bytes from the head up to the last position are as they were. */
static uint64_t growth_in_place(const struct ring *ring, uint64_t head)
{
    uint64_t growth = (head - ring->taken) % ring->trace_size;
    for (size_t i = 0; i < MIN(RING_WITNESS_SIZE, ring->trace_size - growth); i++)
        if (byte_before_taken(ring, i) != ring->witness[i])
            return growth + ring->trace_size;
    return growth;
}

struct ring_span ring_peek_trace(const struct ring *ring)
{
    if (!ring->trace_size)
        return (struct ring_span){0};
    uint64_t head = __atomic_load_n(&ring->page->aux_head, __ATOMIC_ACQUIRE);
    if (ring->mode == RING_OVERWRITING_IN_PLACE)
        head = ring->taken + growth_in_place(ring, head);
    uint64_t size = MIN(head - ring->taken, ring->trace_size);
    return span_of(ring->trace, ring->trace_size, head - size, size);
}

void ring_release_trace(struct ring *ring, const struct ring_span *span)
{
    ring->taken = span->offset + span->size;
    if (ring->mode == RING_STREAMING)
        __atomic_store_n(&ring->page->aux_tail, ring->taken, __ATOMIC_RELEASE);
    for (size_t i = 0; ring->mode == RING_OVERWRITING_IN_PLACE && i < RING_WITNESS_SIZE; i++)
        ring->witness[i] = byte_before_taken(ring, i);
}
