/* Starting the library's own threads. */
#ifndef TSRI_BASE_THREAD_H
#define TSRI_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* The thread takes none of the program's signals. */
static inline bool tsri_start_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all;
    sigset_t own;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &own);
    bool started = pthread_create(thread, NULL, body, argument) == 0;
    (void)pthread_sigmask(SIG_SETMASK, &own, NULL);
    return started;
}

#endif
