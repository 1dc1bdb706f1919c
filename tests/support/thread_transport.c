#include "support/thread_transport.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A send that has been buffered, or a receive that has been posted. */
typedef struct message {
    struct message *next;
    int tag;
    bool is_send;
    bool done;
    size_t bytes;
    void *data;
} message;

typedef struct network {
    pthread_mutex_t lock;
    message
        *unmatched[THREAD_TRANSPORT_MAX_RANKS][THREAD_TRANSPORT_MAX_RANKS]; /* By sender first. */
} network;

typedef struct endpoint {
    network *net;
    int rank;
    int size;
    tsr_context_opts opts;
    tsr_rank_main rank_main;
    void *user;
    tsr_status status;
    char error[1024];
} endpoint;

static _Thread_local int sent_tag;

int last_sent_tag(void)
{
    return sent_tag;
}

static message *new_message(int tag, bool is_send, void *data, size_t bytes)
{
    message *m = calloc(1, sizeof *m + (is_send ? bytes : 0));
    if (!m)
        abort();
    *m = (message){NULL, tag, is_send, false, bytes, is_send ? memcpy(m + 1, data, bytes) : data};
    return m;
}

static void match(network *net, message **link, message *m)
{
    pthread_mutex_lock(&net->lock);
    while (*link && ((*link)->tag != m->tag || (*link)->is_send == m->is_send))
        link = &(*link)->next;
    message *other = *link;
    *link = other ? other->next : m;
    if (other) {
        message *sent = m->is_send ? m : other;
        message *received = m->is_send ? other : m;
        memcpy(received->data, sent->data,
               sent->bytes < received->bytes ? sent->bytes : received->bytes);
        received->done = true;
        free(sent);
    }
    pthread_mutex_unlock(&net->lock);
}

static tsr_status send(void *user, int peer, int tag, const void *data, size_t bytes,
                       void **request)
{
    const endpoint *e = user;
    sent_tag = tag;
    *request = NULL;
    match(e->net, &e->net->unmatched[e->rank][peer], new_message(tag, true, (void *)data, bytes));
    return TSR_OK;
}

static tsr_status receive(void *user, int peer, int tag, void *data, size_t bytes, void **request)
{
    const endpoint *e = user;
    *request = new_message(tag, false, data, bytes);
    match(e->net, &e->net->unmatched[peer][e->rank], *request);
    return TSR_OK;
}

static tsr_status test(void *user, void *request, bool *done)
{
    const endpoint *e = user;
    pthread_mutex_lock(&e->net->lock);
    *done = !request || ((message *)request)->done;
    pthread_mutex_unlock(&e->net->lock);
    if (*done)
        free(request);
    return TSR_OK;
}

static bool cancel(void *user, void *request)
{
    const endpoint *e = user;
    pthread_mutex_lock(&e->net->lock);
    for (int peer = 0; request && peer < e->size; peer++)
        for (message **link = &e->net->unmatched[peer][e->rank]; *link; link = &(*link)->next)
            if (*link == request) {
                *link = (*link)->next;
                break;
            }
    pthread_mutex_unlock(&e->net->lock);
    free(request);
    return true;
}

static void *run_rank(void *user)
{
    endpoint *e = user;
    tsr_transport transport = {sizeof transport,   e->rank,      e->size,         e, .send = send,
                               .receive = receive, .test = test, .cancel = cancel};
    tsr_context *context;
    e->status = tsr_context_create(&transport, &e->opts, &context);
    if (e->status == TSR_OK)
        e->status = e->rank_main(context, e->user);
    (void)snprintf(e->error, sizeof e->error, "%s", tsr_last_error());
    tsr_context_destroy(context);
    return NULL;
}

tsr_status launch_on_transport(int size, const tsr_context_opts *opts, tsr_rank_main rank_main,
                               void *user)
{
    network net = {.lock = PTHREAD_MUTEX_INITIALIZER};
    endpoint ends[THREAD_TRANSPORT_MAX_RANKS];
    pthread_t threads[THREAD_TRANSPORT_MAX_RANKS];
    for (int rank = 0; rank < size; rank++) {
        ends[rank] = (endpoint){&net, rank, size, *opts, rank_main, .user = user};
        ends[rank].opts.no_peer_memory = true;
        if (pthread_create(&threads[rank], NULL, run_rank, &ends[rank]) != 0)
            abort();
    }
    for (int rank = 0; rank < size; rank++)
        pthread_join(threads[rank], NULL);
    for (int pair = 0; pair < size * size; pair++)
        for (message *m = net.unmatched[pair / size][pair % size], *next; m; m = next) {
            next = m->next;
            free(m);
        }
    for (int rank = 0; rank < size; rank++)
        if (ends[rank].status != TSR_OK)
            return tsr_fail(ends[rank].status, "%s", ends[rank].error);
    return TSR_OK;
}
