#include "comm/shm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/shm/attach.h"
#include "comm/shm/process.h"

enum {
    NAME_BYTES = 64
};

uint64_t tsri_resource_limit(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
                                                                               : limit.rlim_cur;
}

static void name_segment(uint64_t nonce, char name[NAME_BYTES])
{
    (void)snprintf(name, NAME_BYTES, "tessera-%016" PRIx64, nonce);
}

void tsri_segment_create(size_t bytes, tsri_segment_address *address)
{
    *address = (tsri_segment_address){
        .nonce_address = (uintptr_t)&address->nonce, .pid = getpid(), .fd = -EFBIG};
    address->nonce = tsri_hash(tsri_hash((uint64_t)address->pid, address->nonce_address),
                               (uint64_t)tsri_now_ns());
    if (bytes > tsri_resource_limit(RLIMIT_FSIZE)) /* Passing it would raise a signal. */
        return;
    char name[NAME_BYTES];
    name_segment(address->nonce, name);
    int fd = memfd_create(name, MFD_CLOEXEC);
    bool made = fd >= 0 && fchmod(fd, S_IRUSR | S_IWUSR) == 0 && ftruncate(fd, (off_t)bytes) == 0;
    address->fd = made ? fd : -errno;
    if (!made && fd >= 0)
        close(fd);
}

/* The address comes from another process, so nothing is opened but a segment of that name. One
 * that is too short would raise a signal when it is used. */
static int open_segment(const tsri_segment_address *address, size_t least_bytes)
{
    char path[NAME_BYTES];
    char name[NAME_BYTES];
    char expected[2 * NAME_BYTES];
    char target[2 * NAME_BYTES] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", address->pid, address->fd);
    name_segment(address->nonce, name);
    int length = snprintf(expected, sizeof expected, "/memfd:%s", name);
    struct stat file;
    if (readlink(path, target, sizeof target - 1) < 0 || stat(path, &file) != 0)
        return -1;
    errno = ESRCH; /* The id names another process here. */
    if (strncmp(target, expected, (size_t)length) != 0 || (size_t)file.st_size < least_bytes)
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

static void *map(int fd, size_t offset, size_t bytes, int protection)
{
    void *data = mmap(NULL, bytes, protection, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
    if (data == MAP_FAILED)
        return NULL;
    (void)madvise(data, bytes, MADV_DONTDUMP);
    return data;
}

bool tsri_segment_map(const tsri_segment_address *address, size_t bytes, size_t heap_offset,
                      bool own, tsri_peer *peer)
{
    int fd = open_segment(address, heap_offset);
    if (fd < 0)
        return false;
    peer->segment = map(fd, 0, bytes, PROT_READ | PROT_WRITE);
    peer->heap_bytes = peer->lane_fifos_mapped = TSRI_GRANULE;
    if (peer->segment)
        peer->lane_fifos = map(fd, bytes, peer->lane_fifos_mapped, PROT_READ | PROT_WRITE);
    if (peer->lane_fifos)
        peer->heap =
            map(fd, heap_offset, peer->heap_bytes, own ? PROT_READ | PROT_WRITE : PROT_READ);
    int error = errno;
    close(fd);
    peer->pid = address->pid;
    peer->start_time = tsri_process_start_time(address->pid);
    peer->attachable = tsri_attach_probe(address->pid, address->nonce_address, address->nonce);
    errno = error;
    return peer->heap != NULL;
}

void tsri_segment_unmap(tsri_peer *peer, size_t bytes)
{
    if (peer->segment)
        munmap(peer->segment, bytes);
    if (peer->lane_fifos)
        munmap(peer->lane_fifos, peer->lane_fifos_mapped);
    if (peer->heap)
        munmap(peer->heap, peer->heap_bytes);
    *peer = (tsri_peer){0};
}
