/* A service whose file is replaced while `record --counts live.counts` traces it. It runs no new code around
 * that time, since the emulator would then save the code in the capture. */
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    enum { SAVES = 8, WORK = 500000 };
    static const char *const replacements[SAVES] = {"", "", "", "new", "", "", "", ""};
    for (int i = 0; i < SAVES; i++) {
        for (volatile int done = 0; done < WORK;)
            done++;
        while (unlink("live.counts") != 0)
            usleep(1000);
        rename(replacements[i], "service");
    }
    return access("new", F_OK) == 0;
}
