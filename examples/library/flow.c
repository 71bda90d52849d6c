/* Lists the thread and address of each instruction that ran.
 *
 *     flow CAPTURE */
#include <inttypes.h>
#include <stdio.h>
#include <unspool/unspool.h>

static void print_event(const struct unspool_flow *flow, const struct unspool_event *event)
{
    struct unspool_gap gap;
    if (event->kind == UNSPOOL_EVENT_BLOCK) {
        for (uint64_t starts = event->block.starts, at = 0; starts;
             starts >>= 1, at += event->block.alignment)
            if (starts & 1)
                printf("%" PRId32 " %" PRIx64 "\n", event->tid, event->address + at);
    } else if (event->kind == UNSPOOL_EVENT_GAP && unspool_flow_get_gap(flow, &gap, sizeof gap)) {
        printf("%" PRId32 " gap: %s\n", event->tid, gap.text);
    }
}

int main(int argc, char **argv)
{
    struct unspool_error error;
    struct unspool_capture *capture = unspool_capture_open(argc > 1 ? argv[1] : "perf.data", NULL, &error);
    for (size_t i = 0; unspool_capture_get_warning(capture, i); i++)
        fprintf(stderr, "%s\n", unspool_capture_get_warning(capture, i));

    struct unspool_flow *flow = capture ? unspool_flow_open(capture, NULL, &error) : NULL;
    struct unspool_event events[256];
    ptrdiff_t count = -1;
    while (flow && (count = unspool_flow_read(flow, events, 256, sizeof *events, &error)) > 0)
        for (ptrdiff_t i = 0; i < count; i++)
            print_event(flow, &events[i]);

    if (count < 0)
        fprintf(stderr, "%s\n", error.message);
    unspool_flow_close(flow);
    unspool_capture_close(capture);
    return count < 0;
}
