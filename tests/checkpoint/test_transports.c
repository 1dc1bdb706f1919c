/* Loads and saves over a transport that cannot cancel, or that refuses a thread. */
#include "checkpoint/disk.h"
#include "checkpoint/model.h"
#include "comm/context.h"
#include "support/thread_transport.h"

static const tensor_spec specs[] = {{"w", TSR_F32, "[256, 256]", .layout = ON("2", "'R'")}, {0}};

/* Runs `body` on each of two ranks, with its part of the model. */
typedef struct trial {
    const char *folder;
    tsr_status (*body)(tsr_context *context, const char *folder, const model *m);
} trial;

static tsr_status run_rank(tsr_context *context, void *user)
{
    const trial *t = user;
    model m;
    tsr_status status = model_make(specs, tsr_context_rank(context), 1, &m);
    if (status == TSR_OK)
        status = t->body(context, t->folder, &m);
    model_free(&m);
    return status;
}

static _Thread_local tsr_context *own_context;
static _Thread_local tsr_transport plain;
static _Thread_local const char *in_flight;
static atomic_int senders;

/* The first long message never ends. */
static tsr_status send_and_abort(void *user, int peer, int tag, const void *data, size_t bytes,
                                 void **request)
{
    if (bytes < 4096 || in_flight)
        return plain.send(user, peer, tag, data, bytes, request);
    in_flight = *request = (void *)data;
    senders++;
    tsr_context_abort(own_context, "enough");
    return TSR_OK;
}

static tsr_status test_others(void *user, void *request, bool *done)
{
    *done = false;
    return in_flight && request == in_flight ? TSR_OK : plain.test(user, request, done);
}

static bool cancel_others(void *user, void *request)
{
    return !(in_flight && request == in_flight) && plain.cancel(user, request);
}

/* This transport has no notices to tell the other rank. */
static tsr_status check_senders(void *user)
{
    (void)user;
    return senders ? tsr_fail(TSR_ERR_PEER, "the sender has gone") : TSR_OK;
}

static tsr_status load_until_aborted(tsr_context *context, const char *folder, const model *m)
{
    tsr_checkpoint *checkpoint;
    TSRI_TRY(tsr_checkpoint_open(folder, NULL, &checkpoint));
    own_context = context;
    plain = context->transport;
    context->transport.send = send_and_abort;
    context->transport.test = test_others;
    context->transport.cancel = cancel_others;
    tsr_status status = tsr_checkpoint_load(context, checkpoint, m->count, m->tensors, NULL);
    tsr_checkpoint_close(checkpoint);
    EXPECT(status != TSR_OK);
    if (!in_flight)
        return TSR_OK;
    const tsri_heap *heap = &context->heap.private_heap;
    bool is_allocated = false;
    for (const tsri_allocation *a = heap->allocations; a < heap->allocations + heap->count; a++)
        is_allocated |= (uintptr_t)in_flight - (uintptr_t)a->data < a->bytes;
    context->heap.abandoned = false; /* No message is on its way, so nothing need leak. */
    EXPECT(is_allocated);
    return TSR_OK;
}

static void a_failed_load_keeps_the_memory_of_its_messages(void **state)
{
    const tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60,
                                   .check_interrupt = check_senders};
    disk_reset((disk_state){0});
    assert_ok(job_save(&(job){2, specs, *state, .version = 1}));
    assert_ok(launch_on_transport(2, &opts, run_rank, &(trial){*state, load_until_aborted}));
    assert_int_not_equal(senders, 0);
}

static tsr_status refuse_thread(void *user)
{
    (void)user;
    return tsr_fail(TSR_ERR_INVALID, "not on this thread");
}

static tsr_status wait_twice(tsr_context *context, const char *folder, const model *m)
{
    tsr_save *save;
    TSRI_TRY(tsr_save_start(context, folder, m->count, m->tensors, NULL, &save));
    context->transport.check_thread = refuse_thread;
    context->checks_caller = true;
    tsr_status refused = tsr_save_wait(save);
    context->checks_caller = false;
    tsr_status status = tsr_save_wait(save);
    tsr_save_destroy(save);
    EXPECT(refused == TSR_ERR_INVALID);
    return status;
}

static void a_wait_on_the_wrong_thread_leaves_the_save_alone(void **state)
{
    const tsr_context_opts opts = {sizeof opts, .timeout_seconds = 60};
    disk_reset((disk_state){0});
    assert_ok(launch_on_transport(2, &opts, run_rank, &(trial){*state, wait_twice}));
    assert_ok(job_load(&(job){2, specs, *state, .version = 1}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(a_failed_load_keeps_the_memory_of_its_messages),
        FOLDER_TEST(a_wait_on_the_wrong_thread_leaves_the_save_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
