/* Threads that overlap, and later ones that get QEMU's processor numbers again. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>

enum { WAVES = 2, THREADS = 3 };

static atomic_uint total;

static void *work(void *argument)
{
    prctl(PR_SET_NAME, "worker");
    for (unsigned n = 27 + *(unsigned *)argument, round = 0; round < 1500; round++) {
        n = n % 2 ? 3 * n + 1 : n / 2;
        if (n % 8 == 0)
            total++;
    }
    return NULL;
}

int main(void)
{
    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[THREADS];
        unsigned numbers[THREADS];
        for (unsigned i = 0; i < THREADS; i++) {
            numbers[i] = i;
            pthread_create(&threads[i], NULL, work, &numbers[i]);
        }
        for (unsigned i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
    printf("%u\n", total);
    return 0;
}
