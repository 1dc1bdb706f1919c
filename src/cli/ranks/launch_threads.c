/* Ranks as threads of this process. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "ranks/team.h"

enum {
    MAX_THREADS = 1024
};

/* A sender leaves its data here and waits until the receiver has copied it. */
typedef struct outbox {
    pthread_cond_t changed; /* What the owner of the box waits on, as sender or receiver. */
    const void *data;
    int receiver;
} outbox;

typedef struct crew {
    team model; /* What each rank's team starts as; also holds the first failure. */
    team_main rank_main;
    void *user;
    pthread_mutex_t lock;
    outbox boxes[];
} crew;

static tsr_status send_message(team *ranks, int rank, const void *data, size_t bytes)
{
    (void)bytes;
    crew *all = ranks->state;
    outbox *mine = &all->boxes[ranks->rank];
    pthread_mutex_lock(&all->lock);
    mine->data = data;
    mine->receiver = rank;
    pthread_cond_signal(&all->boxes[rank].changed);
    while (mine->data && all->model.failure == TSR_OK)
        pthread_cond_wait(&mine->changed, &all->lock);
    const tsr_status status = team_status(&all->model);
    pthread_mutex_unlock(&all->lock);
    return status;
}

static tsr_status receive_message(team *ranks, int rank, void *data, size_t bytes)
{
    crew *all = ranks->state;
    outbox *theirs = &all->boxes[rank];
    pthread_mutex_lock(&all->lock);
    while (all->model.failure == TSR_OK) {
        if (theirs->data && theirs->receiver == ranks->rank) {
            memcpy(data, theirs->data, bytes);
            theirs->data = NULL;
            pthread_cond_signal(&theirs->changed);
            break;
        }
        pthread_cond_wait(&all->boxes[ranks->rank].changed, &all->lock);
    }
    const tsr_status status = team_status(&all->model);
    pthread_mutex_unlock(&all->lock);
    return status;
}

static tsr_status run_rank(tsr_context *context, void *user)
{
    crew *all = user;
    pthread_mutex_lock(&all->lock);
    team mine = all->model;
    pthread_mutex_unlock(&all->lock);
    mine.context = context;
    mine.rank = tsr_context_rank(context);

    /* Messages between threads have no deadline, so first see that every thread has started. */
    tsr_status status = tsr_context_barrier(context);
    if (status == TSR_OK)
        status = all->rank_main(&mine, all->user);
    if (status == TSR_OK || mine.is_bystander)
        return TSR_OK;
    pthread_mutex_lock(&all->lock);
    status = team_fail(&all->model, status);
    for (int rank = 0; rank < mine.size; rank++)
        pthread_cond_signal(&all->boxes[rank].changed);
    pthread_mutex_unlock(&all->lock);
    return status;
}

static tsr_status launch(team *world, int size, const tsr_context_opts *opts, team_main rank_main,
                         void *user)
{
    if (size > MAX_THREADS)
        return tsr_fail(TSR_ERR_INVALID, "at most %d ranks run as threads, not %d", MAX_THREADS,
                        size);
    crew *all = calloc(1, sizeof *all + (size_t)size * sizeof *all->boxes);
    if (!all)
        return tsr_fail(TSR_ERR_NOMEM, "no memory for %d ranks", size);
    all->model = *world;
    all->model.state = all;
    all->model.size = size;
    all->rank_main = rank_main;
    all->user = user;
    pthread_mutex_init(&all->lock, NULL);
    for (int rank = 0; rank < size; rank++)
        pthread_cond_init(&all->boxes[rank].changed, NULL);

    const tsr_status status = tsr_launch_threads(size, opts, run_rank, all);

    for (int rank = 0; rank < size; rank++)
        pthread_cond_destroy(&all->boxes[rank].changed);
    pthread_mutex_destroy(&all->lock);
    free(all);
    return status;
}

const launcher thread_launcher = {
    .max_threads = MAX_THREADS,
    .launch = launch,
    .send = send_message,
    .receive = receive_message,
};
