/* Drives the links of one phase. */
#include "reshard/run/executor.h"

/* Links are set field by field, since clearing them whole is a tenth of a small run. */
static void reset_window(tsri_window *window, uint32_t tag, const tsri_part *first)
{
    window->cursor = (tsri_cursor){.part = first};
    window->next_offset = 0;
    window->tag = tag;
    window->begun = window->ended = 0;
    for (int i = 0; i < TSRI_CHUNKS_IN_FLIGHT; i++)
        window->messages[i].pending = false;
}

static void open_window(tsri_window *window, const tsri_lane *lane, size_t chunk_bytes,
                        char **staging)
{
    window->first = window->cursor.part = lane->first;
    window->staging = *staging;
    window->staging_bytes = tsri_lane_staging(lane, chunk_bytes);
    if (window->staging_bytes)
        *staging += window->staging_bytes;
}

static uint32_t lane_tag(const tsr_executor *executor, const tsri_lane *lane)
{
    return ((uint32_t)executor->hash + executor->phase->serial + lane->signature) | 1U << 31;
}

static bool stages_several_chunks(const tsri_lane *lanes, size_t chunk_bytes)
{
    while (lanes && lanes->staged_bytes <= chunk_bytes)
        lanes = lanes->next;
    return lanes != NULL;
}

void tsri_phase_begin(tsr_executor *executor)
{
    const tsri_phase *phase = executor->phase;
    tsri_links *links = &executor->links;
    tsri_flow *flow = &executor->flow;
    char *staging = executor->staging;
    flow->packets = phase->packets;
    links->outlet_count = links->inlet_count = links->sink_count = 0;
    links->overlaps =
        executor->mark && (stages_several_chunks(phase->outbound, flow->chunk_bytes) ||
                           stages_several_chunks(phase->inbound, flow->chunk_bytes));
    for (const tsri_lane *lane = phase->outbound; lane; lane = lane->next) {
        tsri_outlet *outlet = &links->outlets[links->outlet_count++];
        tsri_peer *peer = tsri_executor_peer(executor, phase, lane->peers[0]);
        outlet->rank = lane->peers[0];
        outlet->peer = peer;
        outlet->filled = false;
        outlet->settled = outlet->to_settle = 0;
        reset_window(&outlet->window, lane_tag(executor, lane), lane->first);
        if (peer)
            outlet->settled = peer->posted;
        else
            open_window(&outlet->window, lane, flow->chunk_bytes, &staging);
    }
    for (const tsri_lane *lane = phase->inbound; lane; lane = lane->next) {
        links->sinks[links->sink_count++] =
            (tsri_sink){.cursor.part = lane->first,
                        .inlet_count = lane->peer_count,
                        .inlets = &links->inlets[links->inlet_count]};
        for (int i = 0; i < lane->peer_count; i++) {
            tsri_inlet *inlet = &links->inlets[links->inlet_count++];
            bool own = lane->peers[i] == executor->context->rank;
            inlet->rank = lane->peers[i];
            inlet->state = own ? TSRI_INLET_OWN : TSRI_INLET_EMPTY;
            inlet->peer = tsri_executor_peer(executor, phase, lane->peers[i]);
            reset_window(&inlet->window, lane_tag(executor, lane), NULL);
            if (!own && !inlet->peer)
                open_window(&inlet->window, lane, flow->chunk_bytes, &staging);
        }
    }
}

static tsr_status flush(tsr_executor *executor)
{
    const tsri_device *device = executor->flow.device;
    if (!device->flush || !executor->flow.unflushed)
        return TSR_OK;
    executor->flow.unflushed = false;
    executor->links.unsettled = true;
    return device->flush(device->self, executor->flow.stream);
}

/* Whether any transfer over the wire is ready to be posted. */
static bool wire_has_work(const tsri_links *links)
{
    for (int i = 0; i < links->outlet_count; i++)
        if (!links->outlets[i].peer &&
            (links->outlets[i].filled || tsri_window_has_room(&links->outlets[i].window)))
            return true;
    for (int i = 0; i < links->inlet_count; i++)
        if (tsri_window_has_room(&links->inlets[i].window))
            return true;
    return false;
}

/* Whether any chunk for the wire has yet to be begun. */
static bool wire_has_more(const tsri_links *links)
{
    bool more = false;
    for (int i = 0; i < links->outlet_count; i++)
        more |= !links->outlets[i].peer && links->outlets[i].window.cursor.part;
    for (int i = 0; i < links->inlet_count; i++)
        more |= links->inlets[i].window.cursor.part != NULL;
    return more;
}

static tsr_status post_transfers(tsri_links *links, tsri_flow *flow)
{
    for (int i = 0; i < links->inlet_count; i++)
        TSRI_TRY(tsri_inlet_post(&links->inlets[i], flow));
    for (int i = 0; i < links->outlet_count; i++)
        if (!links->outlets[i].peer)
            TSRI_TRY(tsri_outlet_post(&links->outlets[i], flow));
    return TSR_OK;
}

static tsr_status post_on_wire(tsr_executor *executor)
{
    tsri_flow *flow = &executor->flow;
    const tsri_device *device = flow->device;
    const tsri_wire *wire = device->wire;
    if (wire->begin) {
        TSRI_TRY(wire->begin(wire->transport->user, flow->stream, executor->links.overlaps));
        tsr_status status = post_transfers(&executor->links, flow);
        tsr_status closed = wire->end(wire->transport->user, wire_has_more(&executor->links));
        return status != TSR_OK ? status : closed;
    }
    if (executor->links.unsettled) { /* This wire knows nothing of streams. */
        bool idle;
        TSRI_TRY(device->idle(device->self, flow->stream, &idle));
        executor->links.unsettled = !idle;
    }
    return executor->links.unsettled ? TSR_OK : post_transfers(&executor->links, flow);
}

static tsr_status send(tsr_executor *executor, bool on_wire, bool to_peers)
{
    tsri_links *links = &executor->links;
    tsri_flow *flow = &executor->flow;
    for (tsri_outlet *outlet = links->outlets; outlet < links->outlets + links->outlet_count;
         outlet++) {
        if (!outlet->peer || to_peers)
            TSRI_TRY(tsri_outlet_fill(outlet, flow));
        if (outlet->peer && !flow->device->flush)
            TSRI_TRY(tsri_outlet_post(outlet, flow));
    }
    TSRI_TRY(flush(executor));
    for (int i = 0; flow->device->flush && i < links->outlet_count; i++)
        if (links->outlets[i].peer)
            TSRI_TRY(tsri_outlet_post(&links->outlets[i], flow));
    return on_wire ? post_on_wire(executor) : TSR_OK;
}

static bool reads_peers(const tsri_sink *sink)
{
    return sink->inlet_count > 0 && sink->inlets[0].peer;
}

/* While there is more to send, receiving keeps in step with it, so that what is both kept and sent
 * is read once, from cache. After that, longer stretches copy faster. */
static size_t receiving_budget(const tsr_executor *executor)
{
    const tsri_links *links = &executor->links;
    size_t quantum = executor->flow.device->quantum;
    for (int i = 0; i < links->outlet_count; i++)
        if (links->outlets[i].window.cursor.part)
            return quantum;
    return (size_t)tsri_saturating_mul(quantum, TSRI_SLOTS);
}

static tsr_status receive(tsr_executor *executor, bool from_peers)
{
    tsri_links *links = &executor->links;
    tsri_flow *flow = &executor->flow;
    size_t budget = receiving_budget(executor);
    /* A launch is dear, so a device waits until it can write for every lane at once. */
    bool all_ready = true;
    for (tsri_sink *sink = links->sinks;
         flow->device->flush && sink < links->sinks + links->sink_count; sink++) {
        bool ready = true;
        if (sink->cursor.part && (from_peers || !reads_peers(sink)))
            TSRI_TRY(tsri_sink_open(sink, flow, &ready));
        all_ready &= ready;
    }
    for (tsri_sink *sink = links->sinks; all_ready && sink < links->sinks + links->sink_count;
         sink++)
        if (from_peers || !reads_peers(sink))
            TSRI_TRY(tsri_sink_drain(sink, flow, budget));
    TSRI_TRY(flush(executor));
    for (int i = 0; flow->device->flush && i < links->inlet_count; i++)
        if (links->inlets[i].state == TSRI_INLET_SPENT)
            TSRI_TRY(tsri_inlet_release(&links->inlets[i], flow));
    return TSR_OK;
}

tsr_status tsri_phase_pass(tsr_executor *executor, bool *finished)
{
    tsri_links *links = &executor->links;
    bool on_wire = executor->wire_links && wire_has_work(links);
    /* In stream order the wire goes first, so that no transfer is queued behind a wait for a peer.
     */
    bool peers = !(on_wire && executor->flow.device->wire->begin);
    TSRI_TRY(send(executor, on_wire, peers));
    tsr_status received = receive(executor, peers);
    tsri_flow_stop_borrowing(&executor->flow);
    TSRI_TRY(received);
    *finished = true;
    for (int i = 0; i < links->outlet_count; i++) {
        TSRI_TRY(tsri_outlet_reap(&links->outlets[i], &executor->flow));
        *finished &= tsri_outlet_done(&links->outlets[i]);
    }
    for (int i = 0; i < links->sink_count; i++)
        *finished &= !links->sinks[i].cursor.part;
    return TSR_OK;
}

void tsri_phase_list_awaited(const tsr_executor *executor, tsri_awaited *awaited)
{
    const tsri_links *links = &executor->links;
    for (const tsri_sink *sink = links->sinks; sink < links->sinks + links->sink_count; sink++)
        for (int i = 0; sink->cursor.part && i < sink->inlet_count; i++)
            if (sink->inlets[i].state == TSRI_INLET_EMPTY)
                tsri_awaited_add(awaited, sink->inlets[i].rank, !sink->inlets[i].peer);
    for (const tsri_outlet *outlet = links->outlets; outlet < links->outlets + links->outlet_count;
         outlet++)
        if (!tsri_outlet_done(outlet))
            tsri_awaited_add(awaited, outlet->rank, !outlet->peer);
}

void tsri_phase_abandon(tsr_executor *executor)
{
    const tsri_wire *wire = executor->flow.device->wire;
    tsri_links *links = &executor->links;
    for (int i = 0; wire && i < links->outlet_count; i++)
        executor->staging_lost |= !tsri_window_cancel(&links->outlets[i].window, wire->transport);
    for (int i = 0; wire && i < links->inlet_count; i++)
        executor->staging_lost |= !tsri_window_cancel(&links->inlets[i].window, wire->transport);
    if (wire && wire->memory == TSR_MEMORY_HOST)
        executor->context->heap.abandoned |= executor->staging_lost;
}
