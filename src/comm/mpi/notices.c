/* Notices over MPI. They are probed for, so a healthy context has no receive waiting for one. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "comm/control.h"
#include "comm/mpi/endpoint.h"

enum {
    NOTICE_TAG = TSRI_TAG_LIMIT,
    LINGER_NS = 200000000
};

typedef struct tsri_mpi_notice {
    struct tsri_mpi_notice *next;
    MPI_Request request;
    char bytes[TSR_NOTICE_BYTES];
} notice;

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Test(). */

/* Frees the newest notices, as far as they have left. */
static void reap(tsri_mpi_endpoint *endpoint)
{
    for (notice *n; (n = endpoint->sent);) {
        int done = 0;
        if (MPI_Test(&n->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
            return;
        endpoint->sent = n->next;
        free(n);
    }
}

static void post(tsri_mpi_endpoint *endpoint, int peer, const void *bytes)
{
    notice *n = malloc(sizeof *n);
    if (!n)
        return;
    memcpy(n->bytes, bytes, sizeof n->bytes);
    if (MPI_Isend(n->bytes, sizeof n->bytes, MPI_BYTE, peer, NOTICE_TAG, endpoint->comm,
                  &n->request) != MPI_SUCCESS) {
        free(n);
        return;
    }
    n->next = endpoint->sent;
    endpoint->sent = n;
    endpoint->has_sent = true;
    reap(endpoint);
}

static bool probe(const tsri_mpi_endpoint *endpoint, void *bytes)
{
    MPI_Message message;
    int found = 0;
    /* A probe may look only at what had arrived before the last call made progress. */
    for (int tries = 0; tries < 2 && !found; tries++)
        if (MPI_Improbe(MPI_ANY_SOURCE, NOTICE_TAG, endpoint->comm, &found, &message,
                        MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return false;
    return found &&
           MPI_Mrecv(bytes, TSR_NOTICE_BYTES, MPI_BYTE, &message, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

/* A thread that may not call MPI neither sends nor hears any. */
static void send_notice(void *user, int peer, const void *bytes)
{
    if (!tsri_mpi_enter(user))
        return;
    post(user, peer, bytes);
    (void)tsri_mpi_leave(user, TSR_OK);
}

static bool take_notice(void *user, void *bytes)
{
    if (!tsri_mpi_enter(user))
        return false;
    bool taken = probe(user, bytes);
    (void)tsri_mpi_leave(user, TSR_OK);
    return taken;
}

void tsri_mpi_offer_notices(tsr_transport *transport)
{
    const int *highest_tag;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&highest_tag, &found);
    if (found && *highest_tag >= NOTICE_TAG) {
        transport->send_notice = send_notice;
        transport->take_notice = take_notice;
    }
}

/* A notice that nobody took would turn up in a later communicator with the same context id, and
 * upset the order of its messages. So that id is never given back. */
bool tsri_mpi_finish_notices(tsri_mpi_endpoint *endpoint)
{
    for (int64_t start = tsri_now_ns(); endpoint->sent && tsri_mpi_enter(endpoint); sched_yield()) {
        reap(endpoint);
        /* MPI may still read a notice whose request is freed, so the notice stays. */
        for (; endpoint->sent && tsri_now_ns() - start > LINGER_NS;
             endpoint->sent = endpoint->sent->next)
            MPI_Request_free(&endpoint->sent->request);
        (void)tsri_mpi_leave(endpoint, TSR_OK);
    }
    return !endpoint->has_sent;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
