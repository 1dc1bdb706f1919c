#include <pthread.h>
#include <stdlib.h>

#include "reshard/team.h"
#include "support/test.h"

enum {
    RANKS = 8
};

typedef struct letter {
    struct letter *next;
    char data[];
} letter;

/* Carries the verifier's pieces between threads. */
typedef struct post_office {
    const team_test *test;
    pthread_mutex_t lock;
    pthread_cond_t arrived[RANKS];
    letter *queues[RANKS][RANKS]; /* By receiver, then sender. */
} post_office;

typedef struct address {
    post_office *office;
    int rank;
} address;

static void send_letter(void *user, int rank, const void *data, size_t bytes)
{
    const address *own = user;
    letter *l = calloc(1, sizeof *l + bytes);
    if (!l)
        abort();
    memcpy(l->data, data, bytes);
    pthread_mutex_lock(&own->office->lock);
    letter **end = &own->office->queues[rank][own->rank];
    while (*end)
        end = &(*end)->next;
    *end = l;
    pthread_cond_signal(&own->office->arrived[rank]);
    pthread_mutex_unlock(&own->office->lock);
}

static void receive_letter(void *user, int rank, size_t offset, size_t bytes, void *data)
{
    const address *own = user;
    letter **queue = &own->office->queues[own->rank][rank];
    (void)offset;
    pthread_mutex_lock(&own->office->lock);
    while (!*queue)
        pthread_cond_wait(&own->office->arrived[own->rank], &own->office->lock);
    letter *l = *queue;
    *queue = l->next;
    pthread_mutex_unlock(&own->office->lock);
    memcpy(data, l->data, bytes);
    free(l);
}

/* The others may be waiting for this rank's pieces, so a failure ends the program. */
static tsr_status rank_main(tsr_context *context, void *user)
{
    post_office *office = user;
    address own = {office, tsr_context_rank(context)};
    oracle_link link = {&own, send_letter, receive_letter};
    if (team_run_rank(office->test, context, &link) != TSR_OK) {
        print_error("%s\n", tsr_last_error());
        _Exit(EXIT_FAILURE);
    }
    return TSR_OK;
}

void team_launch(const team_test *test, team_launcher *launch, int size)
{
    post_office office = {.test = test, .lock = PTHREAD_MUTEX_INITIALIZER};
    assert_in_range(size, 1, RANKS);
    for (int rank = 0; rank < RANKS; rank++)
        pthread_cond_init(&office.arrived[rank], NULL);
    tsr_context_opts opts = team_opts(office.test);
    assert_ok(launch(size, &opts, rank_main, &office));
}

static void run_scenario(void **state)
{
    team_launch(*state, tsr_launch_threads, RANKS);
}

int team_run_suite(size_t count, const team_setup *setups)
{
    return team_run_tests(count, setups, run_scenario);
}
