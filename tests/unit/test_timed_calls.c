/* The pairing of a trigger's breakpoints into calls. */
#include "record/trigger/timed_calls.h"
#include "support/test.h"

enum { THRESHOLD = 100, STACK = 0x7000, SITE = 0x1000, OTHER_SITE = 0x2000 };

static struct call_sample entry(uint64_t time, int32_t tid, uint64_t stack, uint64_t site)
{
    return (struct call_sample){time, 1, tid, stack, site, .is_entry = true};
}

static struct call_sample leave(uint64_t time, int32_t tid, uint64_t stack, uint64_t site)
{
    return (struct call_sample){time, 1, tid, stack, site, .is_entry = false};
}

static uint64_t count_slow(const struct call_sample *samples, size_t count)
{
    AUTO(timed_calls_free) struct timed_calls calls = {0};
    for (size_t i = 0; i < count; i++)
        assert_true(VEC_PUSH(&calls.samples, samples[i]));
    return timed_calls_count_slow(&calls, THRESHOLD);
}

TEST(only_the_outer_of_two_recursive_calls_is_slow)
{
    const struct call_sample samples[] = {leave(200, 1, STACK, SITE), entry(10, 1, STACK, SITE),
                                          entry(50, 1, STACK - 16, SITE), leave(150, 1, STACK - 16, SITE)};
    assert_int_equal(count_slow(samples, COUNT_OF(samples)), 1);
}

/* A branch that skips a call leads to its return address too. */
TEST(a_call_ends_only_at_its_own_return_address_in_its_own_thread)
{
    const struct call_sample samples[] = {entry(10, 1, STACK, SITE), leave(500, 1, STACK, OTHER_SITE),
                                          leave(600, 2, STACK, SITE)};
    assert_int_equal(count_slow(samples, COUNT_OF(samples)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_outer_of_two_recursive_calls_is_slow),
        cmocka_unit_test(a_call_ends_only_at_its_own_return_address_in_its_own_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
