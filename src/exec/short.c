/* Drives a short phase. */
#include "exec/state.h"

void tsri_short_begin(const tsri_short_phase *phase)
{
    for (tsri_short_channel *c = phase->outbound; c; c = c->next)
        c->messages->state = TSRI_SHORT_IDLE;
    for (tsri_short_channel *c = phase->inbound; c; c = c->next) {
        c->done = false;
        for (int i = 0; i < c->message_count; i++)
            c->messages[i].state = TSRI_SHORT_IDLE;
    }
}

static inline char *resolve(tsri_address_of address)
{
    return *address.base + address.offset;
}

static inline void run_tasks(const tsri_short_channel *channel)
{
    for (tsri_short_task *task = channel->tasks; task; task = task->next) {
        tsri_fold *args = &task->call.args;
        args->out = resolve(task->out);
        for (int i = 0; i < args->count; i++)
            args->in[i].data = resolve(task->inputs[i]);
        tsri_host_call_run(&task->call);
    }
}

static void count_sent(tsri_run *run, const tsri_short_channel *channel)
{
    run->traffic.send_bytes += channel->bytes;
    run->traffic.send_parts += channel->parts;
    run->progressed = true;
}

static void send_to_peer(tsri_run *run, tsri_short_channel *channel)
{
    tsri_short_message *m = channel->messages;
    tsri_mailbox *mailbox = tsri_peer_outbox(m->peer, run->lane);
    tsri_slot *slot = tsri_mailbox_reserve(mailbox, channel->message_bytes, &m->data);
    if (!slot)
        return;
    run_tasks(channel);
    slot->tag = tsri_run_channel_tag(run, channel->signature);
    slot->bytes = channel->message_bytes;
    slot->view_count = 0;
    slot->attaching = run->tuner.attach;
    tsri_peer_post(m->peer, mailbox, slot);
    m->state = TSRI_SHORT_DONE;
    count_sent(run, channel);
}

static tsr_status post_on_net(tsri_run *run, const tsri_short_channel *channel,
                              tsri_short_message *m, bool outbound)
{
    const tsr_transport *transport = run->device->net->transport;
    int tag = tsri_run_net_tag(run, tsri_run_channel_tag(run, channel->signature));
    size_t bytes = channel->message_bytes;
    m->data = resolve(m->place);
    if (outbound) {
        run_tasks(channel);
        count_sent(run, channel);
    }
    TSRI_TRY(outbound
                 ? transport->send(transport->user, m->rank, tag, m->data, bytes, &m->request)
                 : transport->receive(transport->user, m->rank, tag, m->data, bytes, &m->request));
    m->state = TSRI_SHORT_PENDING;
    run->progressed = true;
    return TSR_OK;
}

/* A request that has failed is no longer pending. */
static tsr_status test_on_net(tsri_run *run, tsri_short_message *m)
{
    const tsr_transport *transport = run->device->net->transport;
    bool done = false;
    tsr_status status = transport->test(transport->user, m->request, &done);
    m->state = status != TSR_OK ? TSRI_SHORT_IDLE : done ? TSRI_SHORT_DONE : TSRI_SHORT_PENDING;
    run->progressed |= done;
    return status;
}

/* Posts all before it tests any. Sends go first, since the other ranks are waiting for them. */
static tsr_status drive_net(tsri_run *run, const tsri_short_phase *phase)
{
    for (tsri_short_channel *c = phase->outbound; c; c = c->next)
        if (!c->messages->peer && c->messages->state == TSRI_SHORT_IDLE)
            TSRI_TRY(post_on_net(run, c, c->messages, true));
    for (tsri_short_channel *c = phase->inbound; c; c = c->next)
        for (tsri_short_message *m = c->messages; m < c->messages + c->message_count; m++)
            if (!m->peer && m->state == TSRI_SHORT_IDLE)
                TSRI_TRY(post_on_net(run, c, m, false));
    for (tsri_short_channel *c = phase->outbound; c; c = c->next)
        if (c->messages->state == TSRI_SHORT_PENDING)
            TSRI_TRY(test_on_net(run, c->messages));
    return TSR_OK;
}

static inline tsr_status open_slot(tsri_run *run, const tsri_short_channel *channel,
                                   tsri_short_message *m)
{
    TSRI_TRY(tsri_peer_inbox(m->peer, run->lane, &m->mailbox));
    const tsri_slot *slot = m->mailbox ? tsri_mailbox_peek(m->mailbox, &m->data) : NULL;
    if (!slot)
        return TSR_OK;
    if (slot->tag != tsri_run_channel_tag(run, channel->signature) ||
        slot->bytes != channel->message_bytes)
        return tsri_out_of_step(m->rank);
    m->state = TSRI_SHORT_DONE;
    run->progressed = true;
    return TSR_OK;
}

static inline tsr_status receive(tsri_run *run, tsri_short_channel *channel)
{
    tsri_short_message *end = channel->messages + channel->message_count;
    bool arrived = true;
    for (tsri_short_message *m = channel->messages; m < end; m++) {
        if (m->state != TSRI_SHORT_DONE)
            TSRI_TRY(m->peer ? open_slot(run, channel, m) : test_on_net(run, m));
        arrived &= m->state == TSRI_SHORT_DONE;
    }
    if (!arrived)
        return TSR_OK;
    run_tasks(channel);
    for (tsri_short_message *m = channel->messages; m < end; m++)
        if (m->peer)
            tsri_peer_release(m->peer, m->mailbox);
    run->traffic.recv_bytes += channel->bytes;
    run->traffic.recv_parts += channel->parts;
    channel->done = run->progressed = true;
    return TSR_OK;
}

tsr_status tsri_short_pass(tsri_run *run, bool *finished)
{
    const tsri_short_phase *phase = run->short_phase;
    bool all = true;
    for (tsri_short_channel *c = phase->outbound; c; c = c->next)
        if (c->messages->peer && c->messages->state == TSRI_SHORT_IDLE)
            send_to_peer(run, c);
    if (phase->net_bytes)
        TSRI_TRY(drive_net(run, phase));
    for (tsri_short_channel *c = phase->inbound; c; c = c->next) {
        if (!c->done)
            TSRI_TRY(receive(run, c));
        all &= c->done;
    }
    for (const tsri_short_channel *c = phase->outbound; c; c = c->next)
        all &= c->messages->state == TSRI_SHORT_DONE;
    *finished = all;
    return TSR_OK;
}

void tsri_short_list_awaited(const tsri_run *run, tsri_awaited *awaited)
{
    const tsri_short_channel *const lists[] = {run->short_phase->inbound,
                                               run->short_phase->outbound};
    for (int i = 0; i < 2; i++)
        for (const tsri_short_channel *c = lists[i]; c; c = c->next)
            for (const tsri_short_message *m = c->messages; m < c->messages + c->message_count; m++)
                if (m->state != TSRI_SHORT_DONE)
                    tsri_awaited_add(awaited, m->rank, !m->peer);
}

bool tsri_short_cancel(const tsri_run *run)
{
    tsri_short_channel *const lists[] = {run->short_phase->outbound, run->short_phase->inbound};
    bool safe = true;
    for (int i = 0; i < 2; i++) {
        for (tsri_short_channel *c = lists[i]; c; c = c->next) {
            for (tsri_short_message *m = c->messages; m < c->messages + c->message_count; m++) {
                if (m->state != TSRI_SHORT_PENDING)
                    continue;
                const tsr_transport *transport = run->device->net->transport;
                safe &= transport->cancel && transport->cancel(transport->user, m->request);
                m->state = TSRI_SHORT_IDLE;
            }
        }
    }
    return safe;
}
