/* Intel PT, with any configuration and any code: see traces.h. */
#include "traces.h"

void fuzz_one(struct cursor input)
{
    struct trace_input trace = trace_input_read(input);
    struct cursor *given = &trace.config;
    struct pt_config config = {0};
    config.errata = cursor_u8(given);
    config.no_return_compression = cursor_u8(given) & 1;
    config.mtc_period = cursor_u8(given) & 15;
    config.tsc_per_ctc_numerator = cursor_u32(given);
    config.tsc_per_ctc_denominator = cursor_u32(given);
    config.nominal_ratio = cursor_u32(given);
    config.tsc_reference = cursor_u64(given);
    while (cursor_left(given) && config.filter_count < MAX_ADDRESS_FILTERS) {
        struct address_filter *filter = &config.filters[config.filter_count++];
        uint8_t choices = cursor_u8(given);
        filter->stops = choices & 1;
        filter->file = choices & 2 ? "code" : NULL;
        filter->first = cursor_u64(given);
        filter->last = cursor_u64(given);
    }
    check_pt_trace(&trace, &config);
}
