#include "checkpoint/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static disk_state disk;
static bool is_dirty[1024]; /* By descriptor. */
static bool has_lost_sync;  /* A descriptor was used again before its writes were synced. */
static _Thread_local size_t own_bytes;

void disk_reset(disk_state settings)
{
    disk = settings;
    memset(is_dirty, 0, sizeof is_dirty);
    has_lost_sync = false;
}

disk_state disk_now(void)
{
    return disk;
}

void disk_release(void)
{
    pthread_mutex_lock(&lock);
    disk.holds_writes = false;
    pthread_cond_broadcast(&released);
    pthread_mutex_unlock(&lock);
}

/* Takes the lock. False, with errno set, if the step is to fail. */
static bool begin_step(bool needs_room)
{
    pthread_mutex_lock(&lock);
    disk.steps++;
    if (disk.fault == DISK_KILLS && disk.steps == disk.fault_step)
        (void)raise(SIGKILL);
    errno = disk.fault == DISK_FILLS ? ENOSPC : EIO;
    if (disk.fault == DISK_FAILS_ONCE)
        return disk.steps != disk.fault_step;
    return disk.fault != DISK_FILLS || !needs_room || disk.steps < disk.fault_step;
}

static int end_step(int result)
{
    pthread_mutex_unlock(&lock);
    return result;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(pread);
WRAP(pwrite);
WRAP(openat);
WRAP(ftruncate);
WRAP(fsync);
WRAP(sync_file_range);
WRAP(mkdirat);
WRAP(renameat);
WRAP(linkat);
WRAP(unlinkat);

ssize_t __wrap_pread(int file, void *data, size_t bytes, off_t offset)
{
    ssize_t count = __real_pread(file, data, bytes, offset);
    __atomic_fetch_add(&disk.bytes_read, count > 0 ? (size_t)count : 0, __ATOMIC_RELAXED);
    return count;
}

ssize_t __wrap_pwrite(int file, const void *data, size_t bytes, off_t offset)
{
    pthread_mutex_lock(&lock);
    while (disk.holds_writes)
        pthread_cond_wait(&released, &lock);
    pthread_mutex_unlock(&lock);
    bool has_room = begin_step(true);
    if (!has_room && (disk.fault != DISK_FILLS || disk.steps > disk.fault_step || bytes < 2))
        return end_step(-1);
    ssize_t count = __real_pwrite(file, data, has_room ? bytes : bytes / 2, offset);
    is_dirty[file] = true;
    disk.bytes_written += (size_t)count;
    own_bytes += (size_t)count;
    if (own_bytes > disk.most_by_one_thread)
        disk.most_by_one_thread = own_bytes;
    return end_step((int)count);
}

int __wrap_openat(int directory, const char *name, int flags, ...)
{
    bool may_open = true;
    if (flags & O_CREAT)
        may_open = begin_step(true);
    else
        pthread_mutex_lock(&lock);
    int file = may_open ? __real_openat(directory, name, flags, 0666) : -1;
    has_lost_sync |= file >= 0 && is_dirty[file];
    return end_step(file);
}

int __wrap_ftruncate(int file, off_t bytes)
{
    return end_step(begin_step(true) ? __real_ftruncate(file, bytes) : -1);
}

int __wrap_fsync(int file)
{
    struct stat facts;
    bool is_directory = fstat(file, &facts) == 0 && S_ISDIR(facts.st_mode);
    if (!begin_step(!is_directory))
        return end_step(-1);
    is_dirty[file] = false;
    disk.has_unsynced_rename &= !is_directory;
    return end_step(0);
}

int __wrap_sync_file_range(int file, off_t offset, off_t bytes, unsigned flags)
{
    (void)file, (void)offset, (void)bytes, (void)flags;
    return 0;
}

int __wrap_mkdirat(int directory, const char *name, mode_t mode)
{
    return end_step(begin_step(true) ? __real_mkdirat(directory, name, mode) : -1);
}

int __wrap_renameat(int from, const char *old, int to, const char *name)
{
    if (!begin_step(true))
        return end_step(-1);
    disk.unsynced_renames += has_lost_sync || memchr(is_dirty, true, sizeof is_dirty);
    disk.has_unsynced_rename = true;
    return end_step(__real_renameat(from, old, to, name));
}

int __wrap_linkat(int from, const char *old, int to, const char *name, int flags)
{
    if (!begin_step(true))
        return end_step(-1);
    errno = EPERM;
    return end_step(disk.has_no_links ? -1 : __real_linkat(from, old, to, name, flags));
}

int __wrap_unlinkat(int directory, const char *name, int flags)
{
    if (!begin_step(false))
        return end_step(-1);
    disk.unsynced_removals += disk.has_unsynced_rename;
    return end_step(__real_unlinkat(directory, name, flags));
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
