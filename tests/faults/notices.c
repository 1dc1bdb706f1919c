#include "faults/notices.h"

#include <sys/socket.h>
#include <unistd.h>

#include "faults/sockets.h"

static int ends[SOCKETS_MAX_RANKS][2]; /* A rank reads its first, and all write to its second. */
static int own_rank;
static int sent;

bool notices_open(void)
{
    for (int rank = 0; rank < SOCKETS_MAX_RANKS; rank++)
        if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends[rank]) != 0)
            return false;
    return true;
}

void notices_close(void)
{
    for (int i = 0; i < 2 * SOCKETS_MAX_RANKS; i++)
        close(ends[i / 2][i % 2]);
}

static void send_notice(void *user, int peer, const void *notice)
{
    (void)user;
    sent++;
    (void)send(ends[peer][1], notice, TSR_NOTICE_BYTES, MSG_NOSIGNAL);
}

static bool take_notice(void *user, void *notice)
{
    (void)user;
    return recv(ends[own_rank][0], notice, TSR_NOTICE_BYTES, 0) == TSR_NOTICE_BYTES;
}

void notices_add(tsr_transport *transport)
{
    own_rank = transport->rank;
    transport->send_notice = send_notice;
    transport->take_notice = take_notice;
}

int notices_sent(void)
{
    return sent;
}
