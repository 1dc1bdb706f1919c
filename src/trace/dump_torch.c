/* The pickle that PyTorch's analyser, torchfrtrace, loads. The analyser assumes even collectives
 * and symmetric batches, so entries are recast until a healthy run raises no alarm in it. */
#include <string.h>

#include "base/integer.h"
#include "trace/format.h"
#include "trace/names.h"

/* Opcodes of pickle's protocol 2. */
#define PICKLE_HEADER "\x80\x02"
#define PICKLE_OPEN_DICT "}("
#define PICKLE_CLOSE_DICT "u"
#define PICKLE_OPEN_LIST "]("
#define PICKLE_CLOSE_LIST "e"
#define PICKLE_STRING "X"
#define PICKLE_INT64 "\x8a\x08"
#define PICKLE_TRUE "\x88"
#define PICKLE_FALSE "\x89"
#define PICKLE_STOP "."

static void pickle_number(FILE *file, const char *opcode, uint64_t value, int bytes)
{
    (void)fputs(opcode, file);
    for (int i = 0; i < bytes; i++)
        (void)fputc((int)(value >> (8 * i) & 0xff), file);
}

static void pickle_string(FILE *file, const char *text)
{
    pickle_number(file, PICKLE_STRING, strlen(text), 4);
    (void)fputs(text, file);
}

static void pickle(FILE *file, json_t *value)
{
    if (json_is_object(value)) {
        (void)fputs(PICKLE_OPEN_DICT, file);
        for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
            pickle_string(file, json_object_iter_key(at));
            pickle(file, json_object_iter_value(at));
        }
        (void)fputs(PICKLE_CLOSE_DICT, file);
    } else if (json_is_array(value)) {
        (void)fputs(PICKLE_OPEN_LIST, file);
        for (size_t i = 0; i < json_array_size(value); i++)
            pickle(file, json_array_get(value, i));
        (void)fputs(PICKLE_CLOSE_LIST, file);
    } else if (json_is_string(value)) {
        pickle_string(file, json_string_value(value));
    } else if (json_is_integer(value)) {
        pickle_number(file, PICKLE_INT64, (uint64_t)json_integer_value(value), 8);
    } else {
        (void)fputs(json_is_true(value) ? PICKLE_TRUE : PICKLE_FALSE, file);
    }
}

static bool pickle_and_release(FILE *file, json_t *value)
{
    if (!value)
        return false;
    pickle(file, value);
    json_decref(value);
    return true;
}

/* Each direction between two ranks is a group, in which the two ends number transfers alike. */
static tsri_group_name pair_name(int sender, int receiver)
{
    tsri_group_name name = {.description = "p2p"};
    (void)snprintf(name.name, sizeof name.name, "%d_to_%d", sender, receiver);
    return name;
}

static json_t *config_with_pairs(const tsri_recorder *recorder)
{
    json_t *config = tsri_c10d_config(recorder);
    int rank = recorder->rank;
    for (int peer = 0; peer < recorder->size; peer++) {
        const int members[] = {TSRI_MIN(rank, peer), TSRI_MAX(rank, peer)};
        tsri_trace_pair pair = peer == rank ? (tsri_trace_pair){0} : recorder->pairs[peer];
        if ((pair.sends && !tsri_c10d_add_group(config, pair_name(rank, peer), 2, members)) ||
            (pair.receives && !tsri_c10d_add_group(config, pair_name(peer, rank), 2, members))) {
            json_decref(config);
            return NULL;
        }
    }
    return config;
}

/* Gives a collective the sizes that it would have if padded, and returns c10d's name for it. */
static const char *recast_collective(tsri_trace_entry *entry)
{
    int size = entry->group->size;
    entry->output_dtype = entry->input_dtype;
    switch (entry->op) {
    case TSRI_TRACE_AGREE: /* As a size, a plan that differs is something the analyser sees. */
    case TSRI_TRACE_BARRIER:
        entry->input_count = entry->output_count = (int64_t)(entry->plan_hash >> 1);
        entry->input_dtype = entry->output_dtype = TSR_U8;
        return "all_reduce_barrier";
    case TSRI_TRACE_ALL_GATHER:
    case TSRI_TRACE_GATHER:
        entry->input_count = tsri_ceil_div(entry->output_count, size);
        entry->output_count = entry->input_count * size;
        break;
    case TSRI_TRACE_REDUCE_SCATTER:
    case TSRI_TRACE_SCATTER:
        entry->output_count = tsri_ceil_div(entry->input_count, size);
        entry->input_count = entry->output_count * size;
        break;
    default:
        break;
    }
    return tsri_trace_op_name(entry->op);
}

/* `closing` is the entry that carries this one's state. */
static json_t *recast(const tsri_recorder *recorder, const tsri_trace_clock *clock, int64_t id,
                      const tsri_trace_entry *closing)
{
    tsri_trace_entry entry = *tsri_recorder_entry(recorder, id);
    tsri_group_name group = tsri_trace_group_name(entry.group);
    char name[48];
    if (entry.is_p2p) {
        int rank = recorder->rank;
        bool sends = entry.op == TSRI_TRACE_SEND;
        group = sends ? pair_name(rank, entry.peer) : pair_name(entry.peer, rank);
        entry.collective_seq_id = entry.p2p_seq_id = entry.pair_seq_id;
        entry.started = closing->started;
        entry.completed = closing->completed;
        (void)snprintf(name, sizeof name, "nccl:%s %d%s%d", tsri_trace_op_name(entry.op),
                       rank > entry.peer, sends ? "->" : "<-", rank < entry.peer);
    } else {
        (void)snprintf(name, sizeof name, "nccl:%s", recast_collective(&entry));
    }
    return tsri_c10d_entry(recorder, clock, id, &entry, group, name);
}

bool tsri_write_torch_dump(FILE *file, const void *source)
{
    const tsri_recorder *recorder = source;
    tsri_trace_clock clock = tsri_recorder_clock(recorder);
    (void)fputs(PICKLE_HEADER PICKLE_OPEN_DICT, file);
    pickle_string(file, "version");
    pickle_string(file, TSRI_C10D_VERSION);
    pickle_string(file, "pg_config");
    if (!pickle_and_release(file, config_with_pairs(recorder)))
        return false;

    pickle_string(file, "entries");
    (void)fputs(PICKLE_OPEN_LIST, file);
    int64_t closing = 0;
    for (int64_t id = tsri_recorder_oldest(recorder); id < recorder->recorded; id++) {
        closing = TSRI_MAX(closing, id);
        while (closing + 1 < recorder->recorded &&
               tsri_recorder_entry(recorder, closing)->is_member)
            closing++;
        /* A batch of transfers appears as its members, and one of collectives as its end. */
        const tsri_trace_entry *entry = tsri_recorder_entry(recorder, id);
        if (entry->is_p2p != entry->is_member || entry->peer == recorder->rank)
            continue;
        if (!pickle_and_release(
                file, recast(recorder, &clock, id, tsri_recorder_entry(recorder, closing))))
            return false;
    }
    (void)fputs(PICKLE_CLOSE_LIST PICKLE_CLOSE_DICT PICKLE_STOP, file);
    return true;
}
