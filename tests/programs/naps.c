/* Waits in the kernel for longer than the recorder keeps trace unwritten. */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    for (int i = 0; i < 3; i++)
        usleep(500000);
    return puts("rested") < 0;
}
