/* Reads one rank's JSON dump, checking all that the analyser will rely on. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/dtype.h"
#include "base/integer.h"
#include "base/json.h"
#include "base/memory.h"
#include "trace/merged.h"
#include "trace/names.h"

typedef struct reader {
    tsri_arena *arena;
    tsri_dump *dump;
} reader;

static tsr_status read_count(const tsri_json *value, int64_t *out)
{
    return tsri_json_integer(value, 0, INT64_MAX, out);
}

static tsr_status read_int(const tsri_json *value, int least, int most, int *out)
{
    int64_t number = 0;
    TSRI_TRY(tsri_json_integer(value, least, most, &number));
    *out = (int)number;
    return TSR_OK;
}

static tsr_status read_rank(const reader *in, const tsri_json *value, int *out)
{
    return read_int(value, 0, in->dump->size - 1, out);
}

static tsr_status read_hex(const tsri_json *value, uint64_t *out)
{
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(value, word));
    size_t digits = strspn(word, "0123456789abcdefABCDEF");
    if (digits == 0 || digits > 16 || word[digits])
        return tsri_json_fail(value, "expected 1 to 16 hexadecimal digits, found \"%s\"", word);
    *out = strtoull(word, NULL, 16);
    return TSR_OK;
}

/* c10d writes a group's status, and its list of ranks, as JSON inside a string. */
static tsri_json unquote(const tsri_json *value)
{
    tsri_json inner;
    if (value->kind != TSRI_JSON_STRING ||
        tsri_json_parse(value->begin + 1, (size_t)(value->end - value->begin) - 2, value->file,
                        &inner) != TSR_OK)
        return *value;
    inner.line = value->line;
    memcpy(inner.path, value->path, sizeof inner.path);
    return inner;
}

/* The first item of an array, which is absent if the array is empty. */
static tsr_status read_first(const tsri_json *array, tsri_json *item)
{
    TSRI_TRY(tsri_json_expect(array, TSRI_JSON_ARRAY));
    tsri_json_cursor cursor = tsri_json_enter(array);
    if (!tsri_json_step(array, &cursor, item)) {
        *item = *array;
        item->kind = TSRI_JSON_ABSENT;
    }
    return TSR_OK;
}

typedef tsr_status (*item_reader)(reader *in, const tsri_json *item, void *out);

/* Reads the items of an array, or the values of an object, into a new array. */
static tsr_status read_items(reader *in, const tsri_json *container, tsri_json_kind kind,
                             item_reader read_item, size_t item_bytes, size_t *count, void *out)
{
    TSRI_TRY(tsri_json_expect(container, kind));
    size_t length = tsri_json_length(container) / (kind == TSRI_JSON_OBJECT ? 2 : 1);
    if (length > TSR_MAX_RANKS)
        return tsri_json_fail(container, "%zu items; the limit is %d", length, TSR_MAX_RANKS);
    char *items = tsri_trace_array(in->arena, length, item_bytes);
    if (!items)
        return TSR_ERR_NOMEM;
    tsri_json item;
    tsri_json_cursor cursor = tsri_json_enter(container);
    for (size_t i = 0; i < length; i++) {
        if (kind == TSRI_JSON_OBJECT)
            tsri_json_step(container, &cursor, &item);
        tsri_json_step(container, &cursor, &item);
        TSRI_TRY(read_item(in, &item, items + i * item_bytes));
    }
    memcpy(out, &items, sizeof items);
    *count = length;
    return TSR_OK;
}

static tsr_status read_member(reader *in, const tsri_json *item, void *out)
{
    return read_rank(in, item, out);
}

static tsr_status read_group(reader *in, const tsri_json *item, void *out)
{
    static const char *const keys[] = {"name", "ranks", "desc"};
    tsri_json values[TSRI_COUNT(keys)];
    tsri_trace_group *group = out;
    TSRI_TRY(tsri_json_members(item, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(read_hex(&values[0], &group->name));

    tsri_arena_mark mark = in->arena->top;
    tsri_json ranks = unquote(&values[1]);
    size_t size = 0;
    TSRI_TRY(
        read_items(in, &ranks, TSRI_JSON_ARRAY, read_member, sizeof(int), &size, &group->members));
    group->size = (int)size;
    int in_order = 0;
    while (in_order < group->size && group->members[in_order] == in_order)
        in_order++;
    if (in_order == group->size) { /* Saves a list of all ranks in every dump. */
        tsri_arena_rewind(in->arena, mark);
        group->members = NULL;
    }
    return TSR_OK;
}

static int compare_groups(const void *left, const void *right)
{
    const tsri_trace_group *a = left;
    const tsri_trace_group *b = right;
    return (a->name > b->name) - (a->name < b->name);
}

const tsri_trace_group *tsri_dump_group(const tsri_dump *dump, uint64_t name)
{
    tsri_trace_group key = {.name = name};
    return bsearch(&key, dump->groups, dump->group_count, sizeof key, compare_groups);
}

static tsr_status read_group_name(const reader *in, const tsri_json *value,
                                  const tsri_trace_group **out)
{
    uint64_t name = 0;
    TSRI_TRY(read_hex(value, &name));
    *out = tsri_dump_group(in->dump, name);
    return *out ? TSR_OK : tsri_json_fail(value, "pg_config has no such group");
}

static tsr_status read_status(reader *in, const tsri_json *item, void *out)
{
    static const char *const keys[] = {"name", "last_enqueued_collective",
                                       "last_started_collective", "last_completed_collective"};
    tsri_json values[TSRI_COUNT(keys)];
    const tsri_trace_group **found = out;
    TSRI_TRY(tsri_json_members(item, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(read_group_name(in, &values[0], found));
    tsri_trace_group *group = &in->dump->groups[*found - in->dump->groups];
    int64_t *counters[] = {&group->last_enqueued, &group->last_started, &group->last_completed};
    for (size_t i = 0; i < TSRI_COUNT(counters); i++) {
        tsri_json number = unquote(&values[1 + i]);
        TSRI_TRY(tsri_json_integer(&number, -1, INT64_MAX, counters[i]));
    }
    return TSR_OK;
}

static tsr_status read_groups(reader *in, const tsri_json *config, const tsri_json *statuses)
{
    tsri_dump *dump = in->dump;
    TSRI_TRY(read_items(in, config, TSRI_JSON_OBJECT, read_group, sizeof *dump->groups,
                        &dump->group_count, &dump->groups));
    qsort(dump->groups, dump->group_count, sizeof *dump->groups, compare_groups);
    size_t count = 0;
    const tsri_trace_group **found;
    TSRI_TRY(
        read_items(in, statuses, TSRI_JSON_OBJECT, read_status, sizeof *found, &count, &found));
    if (count != dump->group_count)
        return tsri_json_fail(statuses, "%zu groups, but pg_config has %zu", count,
                              dump->group_count);
    return TSR_OK;
}

static tsr_status read_peer(reader *in, const tsri_json *item, void *out)
{
    static const char *const keys[] = {"rank", "sends", "receives"};
    tsri_json values[TSRI_COUNT(keys)];
    tsri_dump_peer *peer = out;
    TSRI_TRY(tsri_json_members(item, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(read_rank(in, &values[0], &peer->rank));
    TSRI_TRY(read_count(&values[1], &peer->transfers.sends));
    return read_count(&values[2], &peer->transfers.receives);
}

static int compare_peers(const void *a, const void *b)
{
    return ((const tsri_dump_peer *)a)->rank - ((const tsri_dump_peer *)b)->rank;
}

tsri_trace_pair tsri_dump_transfers(const tsri_dump *dump, int peer)
{
    tsri_dump_peer key = {.rank = peer};
    const tsri_dump_peer *found =
        bsearch(&key, dump->peers, dump->peer_count, sizeof key, compare_peers);
    return found ? found->transfers : key.transfers;
}

static tsr_status read_failure(reader *in, const tsri_json *object)
{
    static const char *const keys[] = {"status", "time_ns", "record_count", "awaited", "message"};
    tsri_json values[TSRI_COUNT(keys)];
    tsri_trace_failure *failure = &in->dump->failure;
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(tsri_json_word(&values[0], word));
    for (tsr_status status = TSR_ERR_INVALID; status <= TSR_ERR_SYSTEM; status++)
        if (strcasecmp(word, tsr_status_name(status)) == 0)
            failure->status = status;
    if (failure->status == TSR_OK)
        return tsri_json_fail(&values[0], "unknown status \"%s\"", word);
    TSRI_TRY(tsri_json_unsigned(&values[1], &failure->time));
    TSRI_TRY(read_count(&values[2], &failure->recorded));

    size_t count = 0;
    int *awaited;
    TSRI_TRY(
        read_items(in, &values[3], TSRI_JSON_ARRAY, read_member, sizeof(int), &count, &awaited));
    failure->awaited_count = (int)TSRI_MIN(count, TSRI_TRACE_MAX_AWAITED);
    memcpy(failure->awaited, awaited, (size_t)failure->awaited_count * sizeof(int));

    char *message;
    TSRI_TRY(tsri_json_string(&values[4], &message));
    for (size_t i = 0; message[i] && i + 1 < sizeof failure->message; i++)
        failure->message[i] = iscntrl((unsigned char)message[i]) ? ' ' : message[i];
    free(message);
    return TSR_OK;
}

/* "tessera:send 1->0" is a send. */
static tsr_status read_op(const tsri_json *value, uint8_t *out)
{
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_word(value, word));
    char *name = strchr(word, ':') ? strchr(word, ':') + 1 : word;
    name[strcspn(name, " ")] = '\0';
    for (*out = 0; *out < TSRI_TRACE_OP_END; ++*out)
        if (strcasecmp(name, tsri_trace_op_name(*out)) == 0)
            return TSR_OK;
    return tsri_json_fail(value, "unknown operation \"%s\"", name);
}

/* `[[4]]` and `["Float"]`, or two empty lists. */
static tsr_status read_tensor(const tsri_json *sizes, const tsri_json *dtypes, int64_t *count,
                              uint8_t *out)
{
    tsri_json name;
    tsri_json shape;
    tsri_json extent;
    char word[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(read_first(dtypes, &name));
    if (!name.kind)
        return TSR_OK;
    TSRI_TRY(read_first(sizes, &shape));
    TSRI_TRY(read_first(&shape, &extent));
    TSRI_TRY(read_count(&extent, count));
    TSRI_TRY(tsri_json_word(&name, word));
    for (*out = 1; *out < TSRI_DTYPE_END; ++*out)
        if (strcasecmp(word, tsri_torch_dtype_name(*out)) == 0)
            return TSR_OK;
    tsr_dtype dtype = TSR_DTYPE_NONE;
    TSRI_TRY(tsri_json_blame(&name, tsr_dtype_from_text(word, &dtype)));
    *out = (uint8_t)dtype;
    return TSR_OK;
}

/* clang-format off */
enum {
    NAME, STATE, GROUP, COLLECTIVE_SEQ, P2P_SEQ, IS_P2P, IN_BATCH, PLAN_HASH, STEP, PEER, PAIR_SEQ,
    INPUT_SIZES, INPUT_DTYPES, OUTPUT_SIZES, OUTPUT_DTYPES, CREATED, STARTED, COMPLETED
};
static const char *const entry_keys[] = {
    "profiling_name", "state", "process_group", "collective_seq_id", "p2p_seq_id", "is_p2p",
    "in_batch", "plan_hash", "step", "peer", "pair_seq_id", "input_sizes", "input_dtypes",
    "output_sizes", "output_dtypes", "time_created_ns", "time_discovered_started_ns",
    "time_discovered_completed_ns",
    /* The analyser needs none of these. */
    "record_id", "pg_id", "op_id", "retired", "timeout_ms", "thread_id", "duration_ms"};
/* clang-format on */

static tsr_status read_state(const tsri_json *values, tsri_trace_entry *entry)
{
    char state[TSRI_JSON_WORD_BYTES];
    TSRI_TRY(tsri_json_unsigned(&values[CREATED], &entry->created));
    TSRI_TRY(tsri_json_unsigned(&values[STARTED], &entry->started));
    TSRI_TRY(tsri_json_unsigned(&values[COMPLETED], &entry->completed));
    TSRI_TRY(tsri_json_word(&values[STATE], state));
    if (strcasecmp(state, tsri_trace_state_name(entry)) != 0)
        return tsri_json_fail(&values[STATE], "\"%s\", but the entry's times say \"%s\"", state,
                              tsri_trace_state_name(entry));
    return TSR_OK;
}

static tsr_status read_entry(reader *in, const tsri_json *item, void *out)
{
    tsri_json values[TSRI_COUNT(entry_keys)];
    tsri_trace_entry *entry = out;
    tsri_json group;
    TSRI_TRY(tsri_json_members(item, TSRI_COUNT(entry_keys), entry_keys, values));
    TSRI_TRY(read_op(&values[NAME], &entry->op));
    TSRI_TRY(read_first(&values[GROUP], &group));
    TSRI_TRY(read_group_name(in, &group, &entry->group));
    TSRI_TRY(read_count(&values[COLLECTIVE_SEQ], &entry->collective_seq_id));
    TSRI_TRY(read_count(&values[P2P_SEQ], &entry->p2p_seq_id));
    TSRI_TRY(tsri_json_bool(&values[IS_P2P], &entry->is_p2p));
    TSRI_TRY(tsri_json_bool(&values[IN_BATCH], &entry->is_member));
    TSRI_TRY(read_hex(&values[PLAN_HASH], &entry->plan_hash));
    TSRI_TRY(read_int(&values[STEP], TSRI_NO_STEP, INT32_MAX, &entry->step));
    TSRI_TRY(read_tensor(&values[INPUT_SIZES], &values[INPUT_DTYPES], &entry->input_count,
                         &entry->input_dtype));
    TSRI_TRY(read_tensor(&values[OUTPUT_SIZES], &values[OUTPUT_DTYPES], &entry->output_count,
                         &entry->output_dtype));
    TSRI_TRY(read_state(values, entry));

    bool is_transfer = entry->op == TSRI_TRACE_SEND || entry->op == TSRI_TRACE_RECEIVE;
    if (entry->op != TSRI_TRACE_COALESCED && entry->is_p2p != is_transfer)
        return tsri_json_fail(&values[IS_P2P], "wrong for a %s", tsri_trace_op_name(entry->op));
    entry->peer = -1;
    if (!is_transfer)
        return TSR_OK;
    TSRI_TRY(read_rank(in, &values[PEER], &entry->peer));
    return read_count(&values[PAIR_SEQ], &entry->pair_seq_id);
}

static tsr_status read_dump(reader *in, const tsri_json *object)
{
    static const char *const keys[] = {"world_size",   "rank",       "job",       "time_dumped_ns",
                                       "record_count", "timeout_ms", "pg_config", "pg_status",
                                       "peers",        "entries",    "failure",   "version",
                                       "trace_version"};
    tsri_json values[TSRI_COUNT(keys)];
    tsri_dump *dump = in->dump;
    int version = 0;
    TSRI_TRY(tsri_json_expect(object, TSRI_JSON_OBJECT));
    values[0] = tsri_json_find(object, "trace_version");
    TSRI_TRY(read_int(&values[0], 0, INT32_MAX, &version));
    if (version != TSRI_TRACE_VERSION)
        return tsri_json_fail(&values[0], "this library reads version %d, not %d",
                              TSRI_TRACE_VERSION, version);

    TSRI_TRY(tsri_json_members(object, TSRI_COUNT(keys), keys, values));
    TSRI_TRY(read_int(&values[0], 1, TSR_MAX_RANKS, &dump->size));
    TSRI_TRY(read_rank(in, &values[1], &dump->rank));
    TSRI_TRY(read_hex(&values[2], &dump->job));
    TSRI_TRY(tsri_json_unsigned(&values[3], &dump->dumped));
    TSRI_TRY(read_count(&values[4], &dump->recorded));
    TSRI_TRY(read_count(&values[5], &dump->timeout_ms));
    TSRI_TRY(read_groups(in, &values[6], &values[7]));
    TSRI_TRY(read_items(in, &values[8], TSRI_JSON_ARRAY, read_peer, sizeof *dump->peers,
                        &dump->peer_count, &dump->peers));
    qsort(dump->peers, dump->peer_count, sizeof *dump->peers, compare_peers);
    TSRI_TRY(read_items(in, &values[9], TSRI_JSON_ARRAY, read_entry, sizeof *dump->entries,
                        &dump->entry_count, &dump->entries));
    return values[10].kind ? read_failure(in, &values[10]) : TSR_OK;
}

tsr_status tsri_dump_read(const char *path, const char *text, size_t length, tsri_arena *arena,
                          tsri_dump **out)
{
    tsri_json object;
    reader in = {arena, tsri_trace_array(arena, 1, sizeof(tsri_dump))};
    *out = NULL;
    if (!in.dump)
        return TSR_ERR_NOMEM;
    TSRI_TRY(tsri_json_parse(text, length, path, &object));
    TSRI_TRY(read_dump(&in, &object));
    *out = in.dump;
    return TSR_OK;
}
