/* Optimised code with known counts. The tests find its lines by the comments at their ends. */
#include <stdio.h>

volatile int sink, rounds = 10;

static inline __attribute__((always_inline)) void note(int value) /* note */
{
    sink = value; /* in note */
}

static inline __attribute__((always_inline)) void complain(void) /* complain */
{
    sink = puts("too large"); /* in complain */
}

__attribute__((noinline)) void spin(volatile int *left) /* spin */
{
    while (--*left > 0) /* in spin */
        continue;
}

__attribute__((noinline)) void never(void) /* never */
{
    if (sink) /* in never */
        rounds = 1;
}

/* It is large, so that its rows would reach into real code from address 0, where the linker leaves them. */
void discarded(void)
{
#define TEN_TIMES(statement) \
    statement statement statement statement statement statement statement statement statement statement
    TEN_TIMES(TEN_TIMES(TEN_TIMES(sink += rounds;))) /* in discarded */
}

int main(void)
{
    volatile int left = 50;
    for (int i = 0; i < rounds; i++) {
        note(i);        /* first call */
        if (sink > 99)  /* test */
            complain(); /* second call */
    }
    note(7);
    spin(&left);
    if (left)
        never();
    return 0;
}
