/* Flag-in-data packets. The first holds the slot's tag and length, and then data like the rest. */
#include <assert.h>
#include <string.h>

#include "comm/shm/peers.h"

typedef struct heading {
    uint32_t tag;
    uint32_t bytes;
} heading;

enum {
    FIRST_BYTES = TSRI_PACKET_BYTES - sizeof(heading)
};

static_assert(TSRI_SLOT_PACKETS * TSRI_PACKET_BYTES - sizeof(heading) >= TSRI_PACKET_SLOT_BYTES,
              "a slot's packets hold all of it");

void tsri_peer_spread_packets(const tsri_peer *peer, const tsri_slot *slot)
{
    tsri_packet *packet = peer->outbound->packets[peer->posted % TSRI_SLOTS];
    const uint64_t sequence = peer->posted + 1;
    const char *payload = tsri_peer_tray(peer, slot->tray);
    const heading head = {slot->tag, slot->bytes};
    memcpy(packet->data, &head, sizeof head);
    memcpy(packet->data + sizeof head, payload, FIRST_BYTES);
    atomic_store_explicit(&packet->sequence, sequence, memory_order_release);
    for (size_t at = FIRST_BYTES; at < head.bytes; at += TSRI_PACKET_BYTES) {
        packet++;
        memcpy(packet->data, payload + at, TSRI_PACKET_BYTES);
        atomic_store_explicit(&packet->sequence, sequence, memory_order_release);
    }
}

const tsri_slot *tsri_peer_collect_packets(tsri_peer *peer, char **payload)
{
    tsri_packet *packet = peer->inbound->packets[peer->taken % TSRI_SLOTS];
    const uint64_t sequence = peer->taken + 1;
    if (atomic_load_explicit(&packet->sequence, memory_order_acquire) != sequence)
        return tsri_peer_peek(peer, payload);
    tsri_slot *slot = &peer->inbound->collected;
    *payload = peer->inbound->collected_payload;
    heading head;
    memcpy(&head, packet->data, sizeof head);
    memcpy(*payload, packet->data + sizeof head, FIRST_BYTES);
    for (size_t at = FIRST_BYTES; at < head.bytes; at += TSRI_PACKET_BYTES) {
        packet++;
        if (atomic_load_explicit(&packet->sequence, memory_order_acquire) != sequence)
            return tsri_peer_peek(peer, payload);
        memcpy(*payload + at, packet->data, TSRI_PACKET_BYTES);
    }
    slot->tag = head.tag;
    slot->bytes = head.bytes;
    peer->open_tray = TSRI_NO_TRAY;
    return slot;
}
