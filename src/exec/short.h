/* Short phases: those on the host in which every channel is one small message.
 *
 * Cursors and connections would cost several times what such a message does, so the kernel calls
 * that they would come to are listed once, when the run is created. The messages are those of any
 * other phase, and so each rank decides by itself. */
#ifndef TSRI_EXEC_SHORT_H
#define TSRI_EXEC_SHORT_H

#include "exec/run.h"
#include "kernels/call.h"

/* On the host, a channel of at most this many bytes is never exposed. So the reader knows that it
 * comes packed, in one slot if it fits. */
enum {
    TSRI_SHORT_BYTES = 4096
};

/* An address that may differ from run to run: that of a buffer, the staging or a message. */
typedef struct tsri_address_of {
    char *const *base;
    int64_t offset;
} tsri_address_of;

typedef struct tsri_short_task {
    struct tsri_short_task *next;
    tsri_address_of out;
    tsri_host_call call;
    tsri_address_of inputs[];
} tsri_short_task;

typedef enum tsri_short_state {
    TSRI_SHORT_IDLE,
    TSRI_SHORT_PENDING, /* On the net. */
    TSRI_SHORT_DONE     /* It has gone, or it has come and can be read. */
} tsri_short_state;

typedef struct tsri_short_message {
    tsri_short_state state;
    int rank;
    tsri_peer *peer; /* NULL over the net. */
    char *data;
    union {
        tsri_mailbox *mailbox;
        void *request;
    };
    tsri_address_of place; /* Over the net: in a tensor or in the staging. */
} tsri_short_message;

/* It has a message for each of its peers but this rank. Its tasks fill or read them. */
typedef struct tsri_short_channel {
    struct tsri_short_channel *next;
    bool done;
    uint32_t signature;
    uint32_t message_bytes; /* With the padding between parts. */
    uint32_t bytes;         /* Without, and `parts` with it: of all its messages together. */
    uint32_t parts;
    int message_count;
    tsri_short_task *tasks;
    tsri_short_message messages[];
} tsri_short_channel;

typedef struct tsri_short_phase {
    tsri_short_channel *outbound;
    tsri_short_channel *inbound;
    uint32_t net_bytes; /* The least chunk that holds any of its messages over the net, or 0. */
} tsri_short_phase;

/* Sets the `as_short` of the phases that are short, in a run that has been surveyed. */
tsr_status tsri_short_prepare(tsri_run *run);

/* These do for the run's short phase what the calls in state.h do for any other. */
void tsri_short_begin(const tsri_short_phase *phase);
tsr_status tsri_short_pass(tsri_run *run, bool *finished);
void tsri_short_list_awaited(const tsri_run *run, tsri_awaited *awaited);
bool tsri_short_cancel(const tsri_run *run);

#endif
