/* A recorder on a thread of its own, for a program that records from inside. The thread does all the work,
 * and is left out of its process's trace, so recording does not record itself. It blocks every signal. */
#pragma once

#include "record/recorder.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

enum recorder_order { ORDER_NONE, ORDER_START, ORDER_STOP, ORDER_SNAPSHOT, ORDER_FINISH };

struct recorder_thread {
    pthread_t thread;
    int doorbell; /* an eventfd */
    _Atomic enum recorder_order order;
    sem_t is_done;

    /* The thread writes these only while its owner waits for it. */
    const struct recorder_options *options;
    bool has_failed;
    struct error error;
    struct recorder_summary summary; /* once it has finished; the owner frees its warnings */
};

/* It must not move, and unless this fails, it must be ordered to finish. */
bool recorder_thread_open(struct recorder_thread *thread, const struct recorder_options *options,
                          struct error *error);

/* Waits until it is done. The first failure ends the recording, and is the answer to every order from then
 * on. */
bool recorder_thread_order(struct recorder_thread *thread, enum recorder_order order, struct error *error);
