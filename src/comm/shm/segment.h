/* Segments that processes share. They have no name, so nothing outlives the processes, and only
 * the same user can open them. */
#ifndef TSRI_COMM_SHM_SEGMENT_H
#define TSRI_COMM_SHM_SEGMENT_H

#include "comm/shm/peers.h"

/* What a peer needs in order to map a segment. */
typedef struct tsri_segment_address {
    uint64_t nonce; /* Tells the segment from what the same numbers name in another container. */
    uint64_t nonce_address;
    int32_t pid;
    int32_t fd; /* If there is no segment, the negative of the errno. */
} tsri_segment_address;

/* Makes a segment, whose file has `bytes` for the mailboxes and then the heap. The caller closes
 * `fd` once the peers have mapped it, and keeps `address` in place until then. */
void tsri_segment_create(size_t bytes, tsri_segment_address *address);

/* Fills in the peer's process and segment, which has `bytes`. Of the lanes' FIFOs and the heap that
 * follow, TSRI_GRANULE bytes each are mapped. Only its owner may write to a heap. A failure sets
 * errno. */
bool tsri_segment_map(const tsri_segment_address *address, size_t bytes, size_t heap_offset,
                      bool own, tsri_peer *peer);

/* This process's limit on a resource; UINT64_MAX for none. */
uint64_t tsri_resource_limit(int resource);

/* Accepts a peer that is partly mapped, or all zeros. */
void tsri_segment_unmap(tsri_peer *peer, size_t bytes);

#endif
