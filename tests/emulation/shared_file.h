/* Memory that other processes can map. It has no name, so nothing outlives its last user. */
#ifndef TESTS_EMULATION_SHARED_FILE_H
#define TESTS_EMULATION_SHARED_FILE_H

#include <cstdio>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime.h"

namespace emu
{

struct SharedFile {
    pid_t owner;
    int descriptor;
    ino_t inode;

    /* Sparse and zeroed. */
    static SharedFile create(size_t bytes)
    {
        int file = memfd_create("emulated-cuda", MFD_CLOEXEC);
        struct stat status;
        if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) || fstat(file, &status))
            fatal("cannot create %zu bytes of shared memory", bytes);
        return {getpid(), file, status.st_ino};
    }

    /* A new descriptor, or -1 if the owner has closed the file. */
    int reopen() const
    {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", owner, descriptor);
        struct stat status;
        if (stat(path, &status) != 0 || status.st_ino != inode)
            return -1;
        return open(path, O_RDWR | O_CLOEXEC);
    }
};

} // namespace emu

#endif
