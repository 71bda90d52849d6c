/* The rules that all of the public API keeps: bad arguments, errors, and structs of other releases' sizes. */
#include "support/sites.h"
#include "support/test.h"

#include <errno.h>

static struct unspool_error error;

#define ASSERT_REFUSED(has_succeeded, expected, words)          \
    do {                                                        \
        error = (struct unspool_error){0};                      \
        assert_false(has_succeeded);                            \
        assert_int_equal(error.code, UNSPOOL_ERROR_##expected); \
        if (!strstr(error.message, words))                      \
            fail_msg("the message is '%s'", error.message);     \
    } while (0)

static bool opens(const void *options)
{
    struct unspool_capture *capture = unspool_capture_open_memory(NULL, 0, options, &error);
    bool is_open = capture;
    unspool_capture_close(capture);
    return is_open;
}

TEST(null_is_refused_by_name)
{
    struct unspool_event event;
    struct unspool_symbol symbol;
    struct unspool_line line;
    struct unspool_pmu_encoding encoding;
    ASSERT_REFUSED(unspool_capture_open(NULL, NULL, &error), ARGUMENT, "unspool_capture_open needs path");
    ASSERT_REFUSED(unspool_capture_open_memory(NULL, 1, NULL, &error), ARGUMENT, "bytes");
    ASSERT_REFUSED(unspool_capture_find_symbol(NULL, 0, 0, &symbol, sizeof symbol, &error), ARGUMENT,
                   "capture");
    ASSERT_REFUSED(unspool_capture_find_line(NULL, 0, 0, 0, &line, sizeof line, &error), ARGUMENT, "capture");
    ASSERT_REFUSED(unspool_flow_open(NULL, NULL, &error), ARGUMENT, "capture");
    ASSERT_REFUSED(unspool_flow_read(NULL, &event, 1, sizeof event, &error) != -1, ARGUMENT, "flow");
    ASSERT_REFUSED(unspool_counts_open(NULL, NULL, &error), ARGUMENT, "capture");
    ASSERT_REFUSED(unspool_decoder_open(NULL, &error), ARGUMENT, "capture");
    ASSERT_REFUSED(unspool_decoder_run(NULL, "", 0, &error) != -1, ARGUMENT, "decoder");
    ASSERT_REFUSED(unspool_recorder_open(NULL, NULL, &error), ARGUMENT, "path");
    ASSERT_REFUSED(unspool_recorder_start(NULL, &error), ARGUMENT, "recorder");
    ASSERT_REFUSED(unspool_recorder_stop(NULL, &error), ARGUMENT, "recorder");
    ASSERT_REFUSED(unspool_recorder_snapshot(NULL, &error), ARGUMENT, "recorder");
    ASSERT_REFUSED(unspool_recorder_finish(NULL, NULL, 0, &error), ARGUMENT, "recorder");
    ASSERT_REFUSED(unspool_pmu_encode(NULL, "cycles", 0, &encoding, sizeof encoding, &error), ARGUMENT,
                   "pmu");
    assert_null(unspool_capture_open(NULL, NULL, NULL));
}

TEST(null_has_no_items_and_can_be_closed)
{
    uint64_t room[32];
    void *out = room;
    assert_false(unspool_capture_get_info(NULL, out, 8) || unspool_capture_get_warning(NULL, 0) ||
                 unspool_capture_get_stream(NULL, 0, out, 8) || unspool_capture_get_binary(NULL, 0, out, 8) ||
                 unspool_flow_get_gap(NULL, out, 8) || unspool_counts_get_totals(NULL, out, 8) ||
                 unspool_counts_get_block(NULL, 0, out, 8) || unspool_counts_get_branch(NULL, 0, out, 8) ||
                 unspool_counts_get_gap(NULL, 0, out, 8) || unspool_decoder_get_edges(NULL, 0, out, 1, 8) ||
                 unspool_decoder_get_totals(NULL, out, 8) || unspool_decoder_get_gap(NULL, 0, out, 8) ||
                 unspool_recorder_get_warning(NULL, 0) || unspool_pmu_get_event(NULL, 0, out, 8));
    unspool_capture_close(NULL);
    unspool_flow_close(NULL);
    unspool_counts_close(NULL);
    unspool_decoder_close(NULL);
    unspool_recorder_close(NULL);
    unspool_pmu_close(NULL);
}

TEST(errors_have_the_code_of_their_cause)
{
    ASSERT_REFUSED(unspool_capture_open("/no/such/file", NULL, &error), SYSTEM, "/no/such/file");
    assert_int_equal(error.system_error, ENOENT);
    ASSERT_REFUSED(unspool_capture_open_memory("words\n", 6, NULL, &error), INPUT, "it is text");
    ASSERT_REFUSED(opens(NULL), INPUT, "empty");
    struct unspool_pmu_options pmu = {.size = sizeof pmu, .core = "cortex-a722"};
    ASSERT_REFUSED(unspool_pmu_open(&pmu, &error), INPUT, "did you mean");
}

TEST(options_that_make_no_sense_are_refused)
{
    struct unspool_code code[2] = {{.size = sizeof *code, .bytes = "\x90", .byte_count = 1}, {.size = 8}};
    struct unspool_capture_options options = {
        .size = sizeof options, .protocol = UNSPOOL_PROTOCOL_PT, .code_count = 2};
    ASSERT_REFUSED(opens(&options), ARGUMENT, "code is NULL");
    options.code = code;
    ASSERT_REFUSED(opens(&options), ARGUMENT, "code[1] has another size");
    code[1].size = sizeof *code;
    ASSERT_REFUSED(opens(&options), ARGUMENT, "code[1] needs");
    options.code_count = 1;
    assert_true(opens(&options));
    options.flags = UNSPOOL_CAPTURE_FRAMED;
    ASSERT_REFUSED(opens(&options), ARGUMENT, "Arm");

    struct unspool_recorder_options recorder = {.size = sizeof recorder, .pid = 1, .tid = 1};
    ASSERT_REFUSED(unspool_recorder_open("unused", &recorder, &error), ARGUMENT, "tid goes with neither");
}

TEST(selections_and_look_ups_that_miss_say_why)
{
    struct visits *visits = visits_make(1, 10);
    struct unspool_capture *capture = sites_open(visits), *empty = sites_open(NULL);
    struct unspool_decode_options options = {.size = sizeof options, .stream = "cpu9"};
    ASSERT_REFUSED(unspool_flow_open(capture, &options, &error), INPUT, "no stream 'cpu9'");
    ASSERT_REFUSED(unspool_counts_open(capture, &options, &error), INPUT, "no stream 'cpu9'");
    options = (struct unspool_decode_options){.size = sizeof options, .from = 2, .until = 1};
    ASSERT_REFUSED(unspool_counts_open(capture, &options, &error), ARGUMENT, "until");
    ASSERT_REFUSED(unspool_counts_open(empty, NULL, &error), INPUT, "no trace");

    struct unspool_symbol symbol;
    struct unspool_line line;
    ASSERT_REFUSED(unspool_capture_find_symbol(capture, 1, 0, &symbol, sizeof symbol, &error), ARGUMENT,
                   "binary 1");
    ASSERT_REFUSED(unspool_capture_find_symbol(capture, 0, 0, &symbol, sizeof symbol, &error), NOT_FOUND,
                   "symbol");
    ASSERT_REFUSED(unspool_capture_find_line(capture, 0, 0, 0, &line, sizeof line, &error), NOT_FOUND,
                   "[memory]");
    ASSERT_REFUSED(unspool_capture_find_line(capture, UNSPOOL_BY_ADDRESS, 1, 0, &line, sizeof line, &error),
                   NOT_FOUND, "no code was given at 0x1");
    unspool_capture_close(capture);
    unspool_capture_close(empty);
    visits_free(visits);
}

TEST(options_of_a_later_release_work_unless_a_new_one_is_set)
{
    struct later_code {
        struct unspool_code known;
        uint64_t added;
    } code[2] = {{{.size = sizeof *code, .bytes = "\x90", .byte_count = 1}, 0},
                 {{.size = sizeof *code, .bytes = "\x90", .byte_count = 1, .address = 1}, 0}};
    struct {
        struct unspool_capture_options known;
        uint64_t added[2];
    } options = {
        {.size = sizeof options, .protocol = UNSPOOL_PROTOCOL_PT, .code = &code->known, .code_count = 2},
        {0}};
    assert_true(opens(&options));
    code[1].added = 1;
    ASSERT_REFUSED(opens(&options), UNSUPPORTED, "unspool_code has an option at offset 48");
    code[1].added = 0;
    options.added[1] = UINT64_C(1) << 63;
    ASSERT_REFUSED(opens(&options), UNSUPPORTED, "unspool_capture_options");
    options.added[1] = 0;
    options.known.flags = 0x100;
    ASSERT_REFUSED(opens(&options), UNSUPPORTED, "0x100");
    options.known.flags = 0;
    options.known.protocol = 99;
    ASSERT_REFUSED(opens(&options), UNSUPPORTED, "protocol 99");
}

TEST(options_of_an_earlier_release_are_read_only_as_far_as_they_go)
{
    struct unspool_capture_options options = {.size = offsetof(struct unspool_capture_options, cpu_model),
                                              .protocol = UNSPOOL_PROTOCOL_PT,
                                              .cpu_model = "nonsense"};
    assert_true(opens(&options));
    options.size = sizeof options;
    ASSERT_REFUSED(opens(&options), INPUT, "nonsense");
    const size_t bad_sizes[] = {0, 12, 1 << 20};
    for (size_t i = 0; i < COUNT_OF(bad_sizes); i++) {
        options.size = bad_sizes[i];
        ASSERT_REFUSED(opens(&options), ARGUMENT, "sizeof");
    }
}

/* What a caller with items of `size` must get, given those of this release. */
static void assert_resized(const uint8_t *found, const void *whole, size_t whole_size, size_t size,
                           size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < size; at++)
            assert_int_equal(found[i * size + at],
                             at < whole_size ? ((const uint8_t *)whole)[i * whole_size + at] : 0);
    assert_int_equal(found[count * size], 0xee);
}

TEST(results_fit_any_size)
{
    enum { COUNT = 5, LARGEST = 128 };
    struct visits *visits = visits_make(2, 10);
    struct unspool_capture *capture = sites_open(visits);
    struct unspool_decoder *decoder = unspool_decoder_open(capture, NULL);
    struct unspool_flow *flow = unspool_flow_open(capture, NULL, NULL);
    struct unspool_event events[COUNT];
    struct unspool_edge edges[COUNT];
    struct unspool_stream stream;
    assert_int_equal(unspool_flow_read(flow, events, COUNT, sizeof *events, NULL), COUNT);
    assert_true(unspool_decoder_run(decoder, visits->trace.bytes, visits->trace.size, NULL) > COUNT);
    unspool_decoder_get_edges(decoder, 0, edges, COUNT, sizeof *edges);
    unspool_capture_get_stream(capture, 0, &stream, sizeof stream);
    for (size_t size = 1; size <= LARGEST; size += 1 + size / 8) {
        _Alignas(8) uint8_t found[COUNT * LARGEST + 1];
        unspool_flow_close(flow);
        flow = unspool_flow_open(capture, NULL, NULL);
        assert_int_equal(unspool_flow_read(flow, memset(found, 0xee, sizeof found), COUNT, size, NULL),
                         COUNT);
        assert_resized(found, events, sizeof *events, size, COUNT);
        assert_int_equal(
            unspool_decoder_get_edges(decoder, 0, memset(found, 0xee, sizeof found), COUNT, size), COUNT);
        assert_resized(found, edges, sizeof *edges, size, COUNT);
        assert_true(unspool_capture_get_stream(capture, 0, memset(found, 0xee, sizeof found), size));
        assert_resized(found, &stream, sizeof stream, size, 1);
    }
    ASSERT_REFUSED(unspool_flow_read(flow, events, 0, sizeof *events, &error) != -1, ARGUMENT, "room");
    unspool_flow_close(flow);
    unspool_decoder_close(decoder);
    unspool_capture_close(capture);
    visits_free(visits);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(null_is_refused_by_name),
        cmocka_unit_test(null_has_no_items_and_can_be_closed),
        cmocka_unit_test(errors_have_the_code_of_their_cause),
        cmocka_unit_test(options_that_make_no_sense_are_refused),
        cmocka_unit_test(selections_and_look_ups_that_miss_say_why),
        cmocka_unit_test(options_of_a_later_release_work_unless_a_new_one_is_set),
        cmocka_unit_test(options_of_an_earlier_release_are_read_only_as_far_as_they_go),
        cmocka_unit_test(results_fit_any_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
