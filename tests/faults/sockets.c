#include "faults/sockets.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_REQUESTS = 256,
    BUFFER_BYTES = 16 << 10 /* So that a long send waits for its receiver. */
};

typedef struct header {
    int64_t tag;
    size_t bytes;
} header;

typedef struct request {
    struct request *next;
    header header;
    char *data;
    size_t moved; /* Of the header and then the data. */
    int peer;
    bool outbound;
    bool in_use;
} request;

/* Messages are taken in the order sent, so one with an unexpected tag blocks those behind it. */
typedef struct connection {
    int fd;
    request *queues[2]; /* Inbound, outbound. */
} connection;

typedef struct endpoint {
    int rank;
    int size;
    connection connections[SOCKETS_MAX_RANKS];
    request requests[MAX_REQUESTS];
} endpoint;

bool sockets_open(int size, sockets *all)
{
    all->size = size;
    for (int a = 0; a < size; a++) {
        for (int b = 0; b < a; b++) {
            int pair[2];
            if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
                return false;
            for (int end = 0; end < 2; end++)
                setsockopt(pair[end], SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_BYTES}, sizeof(int));
            all->ends[a][b] = pair[0];
            all->ends[b][a] = pair[1];
        }
    }
    return true;
}

void sockets_keep(const sockets *all, int rank)
{
    for (int owner = 0; owner < all->size; owner++)
        for (int peer = 0; peer < all->size; peer++)
            if (owner != rank && owner != peer)
                close(all->ends[owner][peer]);
}

static tsr_status post(endpoint *self, request wanted, void **out)
{
    request *slot = self->requests;
    while (slot->in_use)
        if (++slot == self->requests + MAX_REQUESTS)
            return tsr_fail(TSR_ERR_SYSTEM, "too many requests");
    *slot = wanted;
    slot->in_use = true;
    request **link = &self->connections[wanted.peer].queues[wanted.outbound];
    while (*link)
        link = &(*link)->next;
    *out = *link = slot;
    return TSR_OK;
}

static tsr_status start_send(void *user, int peer, int tag, const void *data, size_t bytes,
                             void **out)
{
    return post(
        user,
        (request){.header = {tag, bytes}, .data = (char *)data, .peer = peer, .outbound = true},
        out);
}

static tsr_status start_receive(void *user, int peer, int tag, void *data, size_t bytes, void **out)
{
    return post(user, (request){.header = {tag, bytes}, .data = data, .peer = peer}, out);
}

static bool is_complete(const request *r)
{
    return r->moved == sizeof(header) + r->header.bytes;
}

/* Gives what send() or recv() did. A short message is accepted in silence, as MPI accepts it. */
static ssize_t move_some(int fd, request *r)
{
    if (r->moved >= sizeof(header)) {
        size_t at = r->moved - sizeof(header);
        return r->outbound ? send(fd, r->data + at, r->header.bytes - at, MSG_NOSIGNAL)
                           : recv(fd, r->data + at, r->header.bytes - at, 0);
    }
    if (r->outbound)
        return send(fd, (char *)&r->header + r->moved, sizeof(header) - r->moved, MSG_NOSIGNAL);
    header next;
    ssize_t got = recv(fd, &next, sizeof next, MSG_PEEK);
    if (got <= 0)
        return got;
    bool matches = (size_t)got == sizeof next && next.tag == r->header.tag;
    if (!matches || next.bytes > r->header.bytes) {
        errno = matches ? EMSGSIZE : EAGAIN;
        return -1;
    }
    return recv(fd, &r->header, sizeof next, 0);
}

static bool forget(void *user, void *handle)
{
    request *r = handle;
    request **link = &((endpoint *)user)->connections[r->peer].queues[r->outbound];
    while (*link && *link != r)
        link = &(*link)->next;
    if (*link)
        *link = r->next;
    r->in_use = false;
    return true;
}

static tsr_status test(void *user, void *handle, bool *done)
{
    request *r = handle;
    connection *line = &((endpoint *)user)->connections[r->peer];
    for (request *first; !is_complete(r) && (first = line->queues[r->outbound]);) {
        ssize_t moved = move_some(line->fd, first);
        if (moved < 0 && errno == EAGAIN)
            break;
        if (moved <= 0) {
            bool too_long = moved < 0 && errno == EMSGSIZE;
            forget(user, r);
            return tsr_fail(TSR_ERR_PEER, "rank %d %s", r->peer,
                            too_long ? "sent too long a message" : "has closed its socket");
        }
        first->moved += (size_t)moved;
        if (is_complete(first))
            line->queues[r->outbound] = first->next;
    }
    *done = is_complete(r) && forget(user, r);
    return TSR_OK;
}

/* Records are short, so sends complete without their receives. */
static tsr_status all_gather(void *user, const void *mine, size_t bytes, void *all)
{
    endpoint *self = user;
    tsr_status status = TSR_OK;
    memcpy((char *)all + (size_t)self->rank * bytes, mine, bytes);
    for (int turn = 0; turn < 2 * self->size && status == TSR_OK; turn++) {
        int peer = turn % self->size;
        void *handle = NULL;
        if (peer == self->rank)
            continue;
        status =
            turn < self->size
                ? start_send(user, peer, 0, mine, bytes, &handle)
                : start_receive(user, peer, 0, (char *)all + (size_t)peer * bytes, bytes, &handle);
        for (bool done = false; handle && status == TSR_OK && !done; sched_yield())
            status = test(user, handle, &done);
    }
    return status;
}

static void close_ends(void *user)
{
    endpoint *self = user;
    for (int peer = 0; peer < self->size; peer++)
        if (peer != self->rank)
            close(self->connections[peer].fd);
}

tsr_transport sockets_transport(const sockets *all, int rank, bool only_all_gather)
{
    static endpoint self;
    self = (endpoint){.rank = rank, .size = all->size};
    for (int peer = 0; peer < all->size; peer++)
        self.connections[peer].fd = peer == rank ? -1 : all->ends[rank][peer];
    tsr_transport transport = {sizeof transport, rank, all->size, &self, .close = close_ends};
    if (only_all_gather) {
        transport.all_gather = all_gather;
    } else {
        transport.send = start_send;
        transport.receive = start_receive;
        transport.test = test;
        transport.cancel = forget;
    }
    return transport;
}
