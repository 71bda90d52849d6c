/* A library whose code depends on the macro ROUNDS. */
#ifndef ROUNDS
#define ROUNDS 1
#endif

int compute(int value);

int compute(int value)
{
#pragma GCC unroll 8
    for (int i = 0; i < ROUNDS; i++)
        __asm__ volatile("nop" : "+r"(value));
    return value + ROUNDS;
}
