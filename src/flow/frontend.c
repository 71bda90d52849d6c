#include "flow/frontend.h"

#include "base/search.h"

size_t sync_pattern_over(struct sync_pattern pattern, const struct window *window, size_t index)
{
    size_t first = index - MIN(index, pattern.size - 1),
           size = MIN(index + pattern.size, window->size) - first;
    size_t found = search_bytes(SIMD_PORTABLE, window->bytes + first, size, pattern.bytes, pattern.size);
    return found < size ? first + found : SIZE_MAX;
}

void window_leave_damage(struct window *window, size_t start, bool is_cut, struct sync_pattern pattern)
{
    window->at = MIN(sync_pattern_over(pattern, window, start), is_cut ? window->size : start + 1);
}

bool sync_search_find(struct sync_search *search, const struct parse_request *request, struct window *window,
                      struct sync_pattern pattern, struct steps *steps)
{
    size_t found = window->at + search_bytes(request->simd, window->bytes + window->at,
                                             window->size - window->at, pattern.bytes, pattern.size);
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
