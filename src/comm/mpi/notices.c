/* Notices over MPI. They are probed for, so a healthy context has no receive waiting for one. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "comm/control.h"
#include "comm/mpi/endpoint.h"

enum {
    NOTICE_TAG = TSRI_TAG_LIMIT,
    LINGER_NS = 200000000,
    QUARANTINED = 64 /* MPICH has about 2,000 context ids. */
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

static bool probe(MPI_Comm comm, void *bytes)
{
    MPI_Message message;
    int found = 0;
    /* A probe may look only at what had arrived before the last call made progress. */
    for (int tries = 0; tries < 2 && !found; tries++)
        if (MPI_Improbe(MPI_ANY_SOURCE, NOTICE_TAG, comm, &found, &message, MPI_STATUS_IGNORE) !=
            MPI_SUCCESS)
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
    bool taken = probe(((const tsri_mpi_endpoint *)user)->comm, bytes);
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

/* Keeps the communicator, and frees the one that has been kept longest. */
static void quarantine(MPI_Comm comm)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static MPI_Comm kept[QUARANTINED];
    static size_t count;
    (void)pthread_mutex_lock(&lock);
    MPI_Comm oldest = count < QUARANTINED ? MPI_COMM_NULL : kept[count % QUARANTINED];
    kept[count++ % QUARANTINED] = comm;
    (void)pthread_mutex_unlock(&lock);
    if (oldest == MPI_COMM_NULL)
        return;
    for (char bytes[TSR_NOTICE_BYTES]; probe(oldest, bytes);)
        continue;
    MPI_Comm_free(&oldest);
}

/* Open MPI hands a message for a freed communicator to the next one with the same context id, and
 * upsets the order of that one's messages. So a rank that has sent a notice never gives the id
 * back. Any other may yet be sent one by a slower rank, and gives the id back much later. */
void tsri_mpi_close_communicator(tsri_mpi_endpoint *endpoint)
{
    for (int64_t start = tsri_now_ns(); endpoint->sent && tsri_mpi_enter(endpoint); sched_yield()) {
        reap(endpoint);
        /* MPI may still read a notice whose request is freed, so the notice stays. */
        for (; endpoint->sent && tsri_now_ns() - start > LINGER_NS;
             endpoint->sent = endpoint->sent->next)
            MPI_Request_free(&endpoint->sent->request);
        (void)tsri_mpi_leave(endpoint, TSR_OK);
    }
    if (endpoint->has_sent || !tsri_mpi_enter(endpoint))
        return;
    quarantine(endpoint->comm);
    (void)tsri_mpi_leave(endpoint, TSR_OK);
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
