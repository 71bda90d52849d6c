#include "decode/packets.h"
#include "cli/input.h"

#include <unistd.h>

enum { WRITE_SIZE = 1 << 16, KIND_WIDTH = 12 };

struct printer {
    struct buffer text;
    struct gap_log gaps;
    uint64_t packet_count;
};

static void printer_free(struct printer *printer)
{
    buffer_free(&printer->text);
    gap_log_free(&printer->gaps);
}

static bool print_packet(void *context, uint64_t offset, const char *kind, const struct buffer *payload,
                         struct error *error)
{
    struct printer *printer = context;
    struct buffer *text = &printer->text;
    buffer_add_text(text, kind ? "" : "# trace was lost at ");
    buffer_add_hex(text, offset);
    if (kind)
        buffer_printf(text, " %-*s", payload->size ? KIND_WIDTH : 0, kind);
    buffer_add_text(text, payload->size ? " " : "");
    buffer_add(text, payload->bytes, payload->size);
    buffer_add_byte(text, '\n');
    printer->packet_count += kind != NULL;
    struct gap gap = {.cause = !kind                      ? GAP_LOST_DATA
                               : strcmp(kind, "bad") == 0 ? GAP_BAD_PACKET
                                                          : GAP_CUT_PACKET};
    if (gap.cause != GAP_CUT_PACKET || strcmp(kind, "cut") == 0)
        gap_log_add(&printer->gaps, &gap);
    return text->size < WRITE_SIZE || buffer_drain(text, STDOUT_FILENO, error);
}

static int run(const struct invocation *call, struct error *error)
{
    AUTO(input_close) struct input input = {0};
    AUTO(printer_free) struct printer printer = {0};
    int status = input_open(&input, call, error);
    if (status != STATUS_OK)
        return status;
    const struct selection *selection = &input.decode.selection;
    if (selection_has_window(selection) || selection_picks_threads(selection))
        return FAIL_USAGE(error, "packets can be selected only by --stream");
    if (!selection_check(selection, input.capture, error))
        return STATUS_FAILED;
    VEC_EACH (stream, &input.capture->streams) {
        if (!selection_has_stream(selection, *stream))
            continue;
        buffer_add_text(&printer.text, "# stream ");
        buffer_add_name(&printer.text, (*stream)->name, false);
        buffer_add_byte(&printer.text, '\n');
        if (!visit_packets(*stream, decode_simd(&input.decode), print_packet, &printer, error))
            return STATUS_FAILED;
    }
    if (!buffer_drain(&printer.text, STDOUT_FILENO, error))
        return STATUS_FAILED;
    if (!printer.packet_count)
        tell_user("the result is empty: the trace has no sync point from which to read packets");
    return input_finish(&input, &printer.gaps);
}

static const struct example examples[] = {
    {"See how the trace begins", "unspool packets perf.data | head"},
    {0},
};

const struct command packets_command = {
    .name = "packets",
    .operands = "[CAPTURE]",
    .summary = "List the packets: offset, kind and payload",
    .description = "A line has a packet's offset in the file, in hex, then its kind and its payload. Other "
                   "lines start with #. No binary is needed.",
    .examples = examples,
    .reads_captures = true,
    .run = run,
};
