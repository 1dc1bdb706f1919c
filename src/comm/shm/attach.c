#include "comm/shm/attach.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#include "base/integer.h"

enum {
    BATCH = 256
};

int64_t tsri_contiguous_bytes(int ndim, const int64_t *extent, const int64_t *stride, size_t size,
                              int *outer_ndim)
{
    int64_t run = (int64_t)size;
    for (; ndim > 0 && (extent[ndim - 1] == 1 || stride[ndim - 1] == run); ndim--)
        run *= extent[ndim - 1];
    *outer_ndim = ndim;
    return run;
}

typedef struct ranges {
    struct iovec items[BATCH];
    size_t count;
} ranges;

static void add_range(ranges *list, char *data, size_t bytes)
{
    struct iovec *last = list->count ? &list->items[list->count - 1] : NULL;
    if (last && (char *)last->iov_base + last->iov_len == data)
        last->iov_len += bytes;
    else
        list->items[list->count++] = (struct iovec){data, bytes};
}

static tsr_status read_ranges(const tsri_peer *peer, ranges *local, ranges *remote, size_t bytes)
{
    ssize_t got =
        process_vm_readv(peer->pid, local->items, local->count, remote->items, remote->count, 0);
    int error = got < 0 ? errno : EFAULT;
    local->count = remote->count = 0;
    if (got == (ssize_t)bytes)
        return TSR_OK;
    TSRI_TRY(tsri_peer_check(peer));
    if (error == ESRCH)
        return tsri_fail(TSR_ERR_PEER, "rank %d (process %d) has died", peer->rank, (int)peer->pid);
    char text[64];
    return tsri_fail(TSR_ERR_SYSTEM, "cannot read the buffer of rank %d: %s", peer->rank,
                     strerror_r(error, text, sizeof text));
}

tsr_status tsri_attach_read(const tsri_peer *peer, int ndim, const int64_t *extent, size_t size,
                            const tsri_view *remote, const tsri_view *local)
{
    int outer[2];
    int64_t runs[2] = {tsri_contiguous_bytes(ndim, extent, remote->stride, size, &outer[0]),
                       tsri_contiguous_bytes(ndim, extent, local->stride, size, &outer[1])};
    size_t run = (size_t)TSRI_MIN(runs[0], runs[1]);
    int64_t index[TSR_MAX_DIMS] = {0};
    ranges here;
    ranges there;
    here.count = there.count = 0;
    size_t bytes = 0;
    char *to = local->data;
    char *from = remote->data;
    for (;;) {
        add_range(&here, to, run);
        add_range(&there, from, run);
        bytes += run;

        int d = TSRI_MAX(outer[0], outer[1]) - 1;
        for (; d >= 0 && ++index[d] == extent[d]; d--) {
            to -= (extent[d] - 1) * local->stride[d];
            from -= (extent[d] - 1) * remote->stride[d];
            index[d] = 0;
        }
        if (d < 0)
            return read_ranges(peer, &here, &there, bytes);
        to += local->stride[d];
        from += remote->stride[d];
        if (TSRI_MAX(here.count, there.count) == BATCH) {
            TSRI_TRY(read_ranges(peer, &here, &there, bytes));
            bytes = 0;
        }
    }
}

bool tsri_attach_probe(pid_t pid, uint64_t address, uint64_t expected)
{
    uint64_t word = ~expected;
    struct iovec local = {&word, sizeof word};
    struct iovec remote = {(void *)(uintptr_t)address, sizeof word};
    return process_vm_readv(pid, &local, 1, &remote, 1, 0) == sizeof word && word == expected;
}
