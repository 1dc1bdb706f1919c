/* Reading another process's private memory, in one pass, by cross-memory attach. */
#ifndef TSRI_COMM_SHM_ATTACH_H
#define TSRI_COMM_SHM_ATTACH_H

#include "comm/shm/peers.h"
#include "kernels/kernel.h"

enum {
    TSRI_LEAST_ATTACH_BYTES = 16 << 10, /* Less does not pay for the system call. */
    TSRI_LEAST_ATTACH_RUN = 512 /* Shorter runs of bytes cost more to list than to copy twice. */
};

/* Copies a box of `size`-byte elements. `remote` holds addresses in the peer. */
tsr_status tsri_attach_read(const tsri_peer *peer, int ndim, const int64_t *extent, size_t size,
                            const tsri_view *remote, const tsri_view *local);

/* Whether the word at an address in a process can be read, and is `expected`. */
bool tsri_attach_probe(pid_t pid, uint64_t address, uint64_t expected);

/* The bytes that lie together at the start of a box, and the dimensions outside that run. */
int64_t tsri_contiguous_bytes(int ndim, const int64_t *extent, const int64_t *stride, size_t size,
                              int *outer_ndim);

#endif
