/* Ordinary work in the C library: dynamic linking, callbacks, string instructions and system calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 60 };

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

int main(int argc, char **argv)
{
    static char words[COUNT][16];
    for (int i = 0; i < COUNT; i++)
        snprintf(words[i], sizeof words[i], "%x", i * 7919 % 1009);
    qsort(words, COUNT, sizeof words[0], compare);
    printf("%s %s\n", words[1], words[COUNT - 1]);
    return argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
}
