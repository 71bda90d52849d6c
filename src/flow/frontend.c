#include "flow/frontend.h"

#include "base/search.h"

bool sync_search_find(struct sync_search *search, const struct parse_request *request, struct window *window,
                      const uint8_t *pattern, size_t length, struct steps *steps)
{
    size_t found = window->at + search_bytes(request->simd, window->bytes + window->at,
                                             window->size - window->at, pattern, length);
    size_t end = MIN(found, window->limit);
    for (size_t at = window->at; steps && at < end && !search->is_reported; at++) {
        if (window->bytes[at]) {
            steps->offset = (uint32_t)at;
            steps_gap(steps, GAP_NO_SYNC);
            search->is_reported = true;
        }
    }
    window->at = end;
    search->is_reported &= found >= window->limit;
    return found < window->limit;
}
