/* Serves 200 requests, of which one is slow. Its calls are known by construction. */
#include <stdlib.h>

#define FUNCTION __attribute__((noipa))

FUNCTION static void step(void)
{
    __asm__ volatile("");
}

FUNCTION static int fibonacci(int n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

FUNCTION static void serve(int request)
{
    for (int i = 0; i < (request == 123 ? 1000 : request % 10 + 1); i++)
        step();
    if (request < 0)
        abort();
}

/* Names that would end a script, part a folded stack or steer a terminal; and those of C++ and Rust. */
FUNCTION static void odd(void) __asm__("\"</script><b>;\033[1m \377\"");
FUNCTION static void cxx(void) __asm__("_ZN5shelf3BoxIiE4openEv");
FUNCTION static void old_rust(void) __asm__("_ZN5shelf4open17h0123456789abcdefE");
FUNCTION static void new_rust(void) __asm__("_RNvCs1234_5shelf5close");

static void odd(void)
{
}

static void cxx(void)
{
}

static void old_rust(void)
{
}

static void new_rust(void)
{
}

int main(int count, char **words)
{
    for (int request = 0; request < 200; request++)
        serve(request);
    odd();
    cxx();
    old_rust();
    new_rust();
    return fibonacci(10) != 55 || (count && !*words) || !rand();
}
