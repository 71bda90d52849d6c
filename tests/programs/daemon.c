/* Leaves a child behind whose first thread has ended. Its two other threads run until the input ends. */
#include <pthread.h>
#include <unistd.h>

static pthread_t first;
static int ready[2];

static void *await_end(void *tells)
{
    char byte = 0;
    if (tells && (pthread_join(first, NULL) != 0 || write(ready[1], &byte, 1) != 1))
        _exit(1);
    _exit(read(STDIN_FILENO, &byte, 1) != 0);
}

int main(void)
{
    char byte;
    pthread_t thread;
    if (pipe(ready) != 0 || fork() != 0)
        return read(ready[0], &byte, 1) != 1;
    first = pthread_self();
    pthread_create(&thread, NULL, await_end, NULL);
    pthread_create(&thread, NULL, await_end, &first);
    pthread_exit(NULL);
}
