#include "base/workers.h"

#include <pthread.h>
#include <sched.h>

struct worker {
    pthread_t thread;
    void (*work)(void *context, unsigned index);
    void *context;
    unsigned index;
};

unsigned workers_available(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed) : 1;
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    worker->work(worker->context, worker->index);
    return NULL;
}

void workers_run(unsigned count, void (*work)(void *context, unsigned index), void *context)
{
    struct worker *workers = calloc(count, sizeof *workers);
    unsigned started = 1;
    for (; workers && started < count; started++) {
        workers[started] = (struct worker){.work = work, .context = context, .index = started};
        if (pthread_create(&workers[started].thread, NULL, run_worker, &workers[started]) != 0)
            break;
    }
    work(context, 0);
    for (unsigned i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    free(workers);
}
