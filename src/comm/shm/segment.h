/* Segments that processes share. They have no name, so nothing outlives the processes, and only
 * the same user can open them. */
#ifndef TSRI_COMM_SHM_SEGMENT_H
#define TSRI_COMM_SHM_SEGMENT_H

#include "comm/shm/peers.h"

/* What a peer needs in order to map a segment. */
typedef struct tsri_segment_address {
    uint64_t nonce; /* Tells the segment from what the same numbers name in another container. */
    uint64_t nonce_address;
    uint64_t heap_bytes;
    int32_t pid;
    int32_t fd; /* -1 if there is no segment. */
} tsri_segment_address;

/* Makes a segment with mailboxes of `bytes` and a heap. The caller closes `fd` once the peers have
 * mapped it, and keeps `address` in place until then. */
void tsri_segment_create(size_t bytes, tsri_segment_address *address);

/* Fills in the peer's segment, heap and process. Only its owner may write to a heap. */
bool tsri_segment_map(const tsri_segment_address *address, size_t bytes, bool own, tsri_peer *peer);

/* Accepts a peer that is partly mapped, or all zeros. */
void tsri_segment_unmap(tsri_peer *peer, size_t bytes);

#endif
