/* One thread plays both ends of a pair of FIFOs, so that any interleaving can be reached. */
#include "support/test.h"

#include "base/integer.h"
#include "comm/context.h"

enum {
    MESSAGE_BYTES = 200
};

typedef struct end {
    tsr_context *context;
    tsri_peer *peer;
    char *reserved; /* The payloads of the slots that it is filling and reading, or NULL. */
    char *open;
    tsri_slot *slot;
} end;

static int connect_ends(void **state)
{
    static end ends[2];
    tsr_context *contexts[2];
    assert_ok(tsr_context_create_threads(2, NULL, contexts));
    for (int rank = 0; rank < 2; rank++)
        ends[rank] =
            (end){.context = contexts[rank], .peer = tsri_context_peer(contexts[rank], 1 - rank)};
    *state = ends;
    return 0;
}

static int destroy_ends(void **state)
{
    const end *ends = *state;
    tsr_context_destroy(ends[0].context);
    tsr_context_destroy(ends[1].context);
    return 0;
}

static char message_byte(int sender, uint64_t number)
{
    return (char)(2 * number + (uint64_t)sender);
}

/* Reserves and fills a slot, or posts the one that is filled. */
static void step_sender(end *e, const end *other)
{
    if (e->reserved) {
        tsri_peer_post(e->peer, &e->peer->ordered, e->slot);
        e->reserved = NULL;
        return;
    }
    e->slot = tsri_mailbox_reserve(&e->peer->ordered, MESSAGE_BYTES, &e->reserved);
    assert_int_equal(e->slot != NULL,
                     e->peer->ordered.posted - other->peer->ordered.taken < TSRI_SLOTS);
    if (!e->slot)
        return;
    e->slot->bytes = MESSAGE_BYTES;
    memset(e->reserved, message_byte(e->context->rank, e->peer->ordered.posted), MESSAGE_BYTES);
}

/* Opens a slot, or checks and releases the one that is open. */
static void step_reader(end *e, const end *other)
{
    if (e->open) {
        for (int i = 0; i < MESSAGE_BYTES; i++)
            assert_int_equal(e->open[i],
                             message_byte(other->context->rank, e->peer->ordered.taken));
        tsri_peer_release(e->peer, &e->peer->ordered);
        e->open = NULL;
        return;
    }
    char *payload;
    bool came = tsri_mailbox_peek(&e->peer->ordered, &payload) != NULL;
    assert_int_equal(came, other->peer->ordered.posted > e->peer->ordered.taken);
    e->open = came ? payload : NULL;
}

static void no_interleaving_loses_a_message_or_a_buffer(void **state)
{
    end *ends = *state;
    for (uint64_t step = 0; step < 200000; step++) {
        uint64_t random = tsri_hash(step, 1);
        uint64_t mood = tsri_hash(step / 64, 2); /* Stalls one of the four roles for a while. */
        if (random % 4 == mood % 8)
            continue;
        int rank = (int)(random & 1);
        (random & 2 ? step_sender : step_reader)(&ends[rank], &ends[1 - rank]);
    }
    assert_true(ends[0].peer->ordered.taken > 10000 && ends[1].peer->ordered.taken > 10000);
}

static void a_reply_goes_into_the_buffer_just_read(void **state)
{
    end *ends = *state;
    const char *last_read = NULL;
    for (int turn = 0; turn < 20; turn++) {
        end *sender = &ends[turn % 2];
        end *reader = &ends[1 - turn % 2];
        step_sender(sender, reader);
        if (turn > 0)
            assert_ptr_equal(sender->reserved, last_read);
        step_sender(sender, reader);
        step_reader(reader, sender);
        last_read = reader->open;
        step_reader(reader, sender);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(no_interleaving_loses_a_message_or_a_buffer, connect_ends,
                                        destroy_ends),
        cmocka_unit_test_setup_teardown(a_reply_goes_into_the_buffer_just_read, connect_ends,
                                        destroy_ends)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
