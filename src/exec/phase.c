/* Drives the connections of one phase. */
#include "exec/state.h"

/* Connections are set field by field, since clearing them whole is a tenth of a small run. */
static void reset_pipeline(tsri_pipeline *pipeline, uint32_t tag, const tsri_part *first)
{
    pipeline->cursor = (tsri_cursor){.part = first};
    pipeline->tag = tag;
    pipeline->begun = pipeline->ended = 0;
    for (int i = 0; i < TSRI_CHUNKS_IN_FLIGHT; i++)
        pipeline->chunks[i].pending = false;
}

static void open_pipeline(tsri_run *run, tsri_pipeline *pipeline, const tsri_channel *channel,
                          bool outbound, char **staging)
{
    tsri_pipeline_open(pipeline, run, channel, outbound, staging);
    run->overlaps |= run->event && channel->staged_bytes > pipeline->chunk_bytes;
}

void tsri_phase_begin(tsri_run *run)
{
    if (run->phase->beats) {
        run->beats.whole = run->phase;
        run->beats.next = 0;
        (void)tsri_beats_next(run); /* Every part has a piece, so there is a first beat. */
    }
    const tsri_phase *phase = run->phase;
    char *staging = run->staging;
    run->send_count = run->recv_count = run->recv_channel_count = 0;
    run->overlaps = false;
    for (const tsri_channel *channel = phase->outbound; channel; channel = channel->next) {
        tsri_send_conn *conn = &run->sends[run->send_count++];
        tsri_peer *peer = tsri_run_peer(run, phase, channel->peers[0]);
        conn->rank = channel->peers[0];
        conn->peer = peer;
        conn->mailbox = NULL;
        conn->filled = false;
        conn->may_expose = run->event || channel->bytes > TSRI_SHORT_BYTES;
        conn->settled = conn->to_settle = 0;
        reset_pipeline(&conn->pipeline, tsri_run_channel_tag(run, channel->signature), channel->first);
        if (!peer)
            open_pipeline(run, &conn->pipeline, channel, true, &staging);
    }
    for (const tsri_channel *channel = phase->inbound; channel; channel = channel->next) {
        run->recv_channels[run->recv_channel_count++] =
            (tsri_recv_channel){.cursor.part = channel->first,
                                .count = channel->peer_count,
                                .conns = &run->recvs[run->recv_count]};
        for (int i = 0; i < channel->peer_count; i++) {
            tsri_recv_conn *conn = &run->recvs[run->recv_count++];
            bool own = channel->peers[i] == run->context->rank;
            conn->rank = channel->peers[i];
            conn->state = own ? TSRI_RECV_LOCAL : TSRI_RECV_EMPTY;
            conn->peer = tsri_run_peer(run, phase, channel->peers[i]);
            reset_pipeline(&conn->pipeline, tsri_run_channel_tag(run, channel->signature), NULL);
            if (!own && !conn->peer)
                open_pipeline(run, &conn->pipeline, channel, false, &staging);
        }
    }
}

/* Whether any transfer over the net is ready to be posted. */
static bool net_has_work(const tsri_run *run)
{
    for (int i = 0; i < run->send_count; i++)
        if (!run->sends[i].peer &&
            (run->sends[i].filled || tsri_pipeline_has_room(&run->sends[i].pipeline)))
            return true;
    for (int i = 0; i < run->recv_count; i++)
        if (tsri_pipeline_has_room(&run->recvs[i].pipeline))
            return true;
    return false;
}

/* Whether any chunk for the net has yet to be begun. */
static bool net_has_more(const tsri_run *run)
{
    bool more = false;
    for (int i = 0; i < run->send_count; i++)
        more |= !run->sends[i].peer && run->sends[i].pipeline.cursor.part;
    for (int i = 0; i < run->recv_count; i++)
        more |= run->recvs[i].pipeline.cursor.part != NULL;
    return more;
}

static tsr_status post_transfers(tsri_run *run)
{
    for (int i = 0; i < run->recv_count; i++)
        TSRI_TRY(tsri_recv_post(&run->recvs[i], run));
    for (int i = 0; i < run->send_count; i++)
        if (!run->sends[i].peer)
            TSRI_TRY(tsri_send_post(&run->sends[i], run));
    return TSR_OK;
}

static tsr_status post_on_net(tsri_run *run)
{
    const tsri_device *device = run->device;
    const tsri_net *net = device->net;
    if (net->group_start) {
        TSRI_TRY(net->group_start(net->transport->user, tsri_run_send_group(run), run->stream,
                                  run->overlaps));
        tsr_status status = post_transfers(run);
        tsr_status closed = net->group_end(net->transport->user, net_has_more(run));
        return status != TSR_OK ? status : closed;
    }
    if (run->unsettled) { /* This net knows nothing of streams. */
        bool idle;
        TSRI_TRY(device->streams->query(device->self, run->stream, &idle));
        run->unsettled = !idle;
    }
    return run->unsettled ? TSR_OK : post_transfers(run);
}

static tsr_status send(tsri_run *run, bool on_net, bool to_peers)
{
    for (tsri_send_conn *conn = run->sends; conn < run->sends + run->send_count; conn++) {
        if (!conn->peer || to_peers)
            TSRI_TRY(tsri_send_fill(conn, run));
        if (conn->peer && !run->device->streams)
            TSRI_TRY(tsri_send_post(conn, run));
    }
    TSRI_TRY(tsri_run_flush(run));
    for (int i = 0; run->device->streams && i < run->send_count; i++)
        if (run->sends[i].peer)
            TSRI_TRY(tsri_send_post(&run->sends[i], run));
    return on_net ? post_on_net(run) : TSR_OK;
}

static bool reads_peers(const tsri_recv_channel *channel)
{
    return channel->count > 0 && channel->conns[0].peer;
}

/* While there is more to send, receiving keeps in step with it, so that what is both kept and sent
 * is read once, from cache. After that, longer stretches copy faster. */
static size_t receiving_budget(const tsri_run *run)
{
    size_t quantum = run->device->quantum;
    for (int i = 0; i < run->send_count; i++)
        if (run->sends[i].pipeline.cursor.part)
            return quantum;
    return (size_t)tsri_saturating_mul(quantum, TSRI_SLOT_BUFFERS);
}

static tsr_status receive(tsri_run *run, bool from_peers)
{
    size_t budget = receiving_budget(run);
    /* A launch is costly, so a device waits until it can write for every channel at once. */
    bool all_ready = true;
    for (tsri_recv_channel *channel = run->recv_channels;
         run->device->streams && channel < run->recv_channels + run->recv_channel_count;
         channel++) {
        bool ready = true;
        if (channel->cursor.part && (from_peers || !reads_peers(channel)))
            TSRI_TRY(tsri_recv_open(channel, run, &ready));
        all_ready &= ready;
    }
    for (tsri_recv_channel *channel = run->recv_channels;
         all_ready && channel < run->recv_channels + run->recv_channel_count; channel++)
        if (from_peers || !reads_peers(channel))
            TSRI_TRY(tsri_recv_drain(channel, run, budget));
    TSRI_TRY(tsri_run_flush(run));
    for (int i = 0; run->device->streams && i < run->recv_count; i++)
        if (run->recvs[i].state == TSRI_RECV_CONSUMED)
            TSRI_TRY(tsri_recv_release(&run->recvs[i], run));
    return TSR_OK;
}

/* Tells the threads whose buffers this rank has been reading that it has stopped. */
static void stop_reading(tsri_run *run)
{
    if (!run->reading)
        return;
    atomic_uint *count = &run->context->segment->reading;
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                          memory_order_release);
    run->reading = false;
}

tsr_status tsri_phase_pass(tsri_run *run, bool *finished)
{
    bool on_net = run->uses_net && net_has_work(run);
    /* In stream order the net goes first, so that no transfer is queued behind a wait for a peer.
     */
    bool peers = !(on_net && run->device->net->group_start);
    TSRI_TRY(send(run, on_net, peers));
    tsr_status received = receive(run, peers);
    stop_reading(run);
    TSRI_TRY(received);
    *finished = true;
    for (int i = 0; i < run->send_count; i++) {
        TSRI_TRY(tsri_send_reap(&run->sends[i], run));
        *finished &= tsri_send_done(&run->sends[i]);
    }
    for (int i = 0; i < run->recv_channel_count; i++)
        *finished &= !run->recv_channels[i].cursor.part;
    return TSR_OK;
}

void tsri_phase_list_awaited(const tsri_run *run, tsri_awaited *awaited)
{
    for (const tsri_recv_channel *channel = run->recv_channels;
         channel < run->recv_channels + run->recv_channel_count; channel++)
        for (int i = 0; channel->cursor.part && i < channel->count; i++)
            if (channel->conns[i].state == TSRI_RECV_EMPTY)
                tsri_awaited_add(awaited, channel->conns[i].rank, !channel->conns[i].peer);
    for (const tsri_send_conn *conn = run->sends; conn < run->sends + run->send_count; conn++)
        if (!tsri_send_done(conn))
            tsri_awaited_add(awaited, conn->rank, !conn->peer);
}

bool tsri_phase_cancel(tsri_run *run)
{
    const tsri_net *net = run->device->net;
    bool safe = true;
    for (int i = 0; net && i < run->send_count; i++)
        safe &= tsri_pipeline_cancel(&run->sends[i].pipeline, net->transport);
    for (int i = 0; net && i < run->recv_count; i++)
        safe &= tsri_pipeline_cancel(&run->recvs[i].pipeline, net->transport);
    return safe;
}
