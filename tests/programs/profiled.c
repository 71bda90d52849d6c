/* Work whose counts are known. The tests find lines by the names in their comments. */
#include <stdio.h>

#define SEPARATE __attribute__((noinline))
#define INLINED static inline __attribute__((always_inline))
#define TEN_TIMES(work) work work work work work work work work work work

static volatile unsigned sink, rounds = 3000, depth = 20;
static unsigned table[256];

SEPARATE static void often(unsigned n)
{
    sink += n; /* often */
}

SEPARATE static void seldom(unsigned n)
{
    sink ^= n; /* seldom */
}

static void (*volatile handlers[3])(unsigned) = {seldom, often, often};

INLINED void inner(unsigned n)
{
    if (n % 10 == 0)
        sink *= 3; /* inner */
}

INLINED void outer(unsigned n)
{
    inner(n);  /* call of inner */
    sink -= 5; /* outer */
}

SEPARATE static void step(unsigned n)
{
    outer(n); /* call of outer */
    if (n > rounds)
        puts("never");  /* never */
    handlers[n % 3](n); /* dispatch */
}

SEPARATE static void descend(unsigned levels)
{
    if (levels)
        descend(levels - 1);
    sink += 7; /* descend */
}

SEPARATE static void straight(void)
{
    TEN_TIMES(TEN_TIMES(sink++;)) /* straight */
}

SEPARATE static void fill(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        table[i] += i * count;
}

int main(void)
{
    for (unsigned n = 0; n < rounds; n++) {
        step(n); /* call of step */
        if (n % 100 == 0)
            straight();
    }
    descend(depth);
    fill(depth * 10);
    printf("%u\n", sink + table[depth]);
    return 0;
}
