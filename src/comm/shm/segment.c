#include "comm/shm/segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "comm/shm/attach.h"

enum {
    NAME_BYTES = 64
};

static bool limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

static void name_segment(uint64_t nonce, char name[NAME_BYTES])
{
    (void)snprintf(name, NAME_BYTES, "tessera-%016" PRIx64, nonce);
}

void tsri_segment_create(size_t bytes, tsri_segment_address *address)
{
    *address = (tsri_segment_address){
        .nonce_address = (uintptr_t)&address->nonce, .pid = getpid(), .fd = -1};
    address->nonce = tsri_hash(tsri_hash((uint64_t)address->pid, address->nonce_address),
                               (uint64_t)tsri_now_ns());
    if (limited(RLIMIT_FSIZE)) /* Passing it would raise a signal. */
        return;
    /* The heap takes address space alone until it is used. */
    if (!limited(RLIMIT_AS))
        address->heap_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    char name[NAME_BYTES];
    name_segment(address->nonce, name);
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0)
        return;
    if (fchmod(fd, S_IRUSR | S_IWUSR) == 0 &&
        ftruncate(fd, (off_t)(bytes + address->heap_bytes)) == 0)
        address->fd = fd;
    else
        close(fd);
}

static int open_segment(const tsri_segment_address *address)
{
    char path[NAME_BYTES];
    char name[NAME_BYTES];
    char target[2 * NAME_BYTES] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", address->pid, address->fd);
    name_segment(address->nonce, name);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, name))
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

bool tsri_segment_map(const tsri_segment_address *address, size_t bytes, bool own, tsri_peer *peer)
{
    int fd = address->fd < 0 ? -1 : open_segment(address);
    if (fd < 0)
        return false;
    peer->pid = address->pid;
    peer->exit_fd = own ? -1 : (int)syscall(SYS_pidfd_open, address->pid, 0);
    peer->segment = map(fd, 0, bytes, PROT_READ | PROT_WRITE);
    peer->heap_bytes = address->heap_bytes;
    if (peer->heap_bytes)
        peer->heap = map(fd, bytes, peer->heap_bytes, own ? PROT_READ | PROT_WRITE : PROT_READ);
    peer->attachable = tsri_attach_probe(address->pid, address->nonce_address, address->nonce);
    close(fd);
    return peer->segment && (peer->heap || !peer->heap_bytes);
}

void tsri_segment_unmap(tsri_peer *peer, size_t bytes)
{
    if (peer->segment)
        munmap(peer->segment, bytes);
    if (peer->heap)
        munmap((void *)peer->heap, peer->heap_bytes);
    if (peer->pid && peer->exit_fd >= 0)
        close(peer->exit_fd);
    *peer = (tsri_peer){0};
}
