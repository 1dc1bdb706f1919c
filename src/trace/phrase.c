#include "trace/phrase.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "trace/names.h"

enum {
    MAX_RANGES = 6
};

__attribute__((format(printf, 2, 3))) static void add(tsri_phrase *phrase, const char *format, ...)
{
    size_t length = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(phrase->text + length, sizeof phrase->text - length, format, arguments);
    va_end(arguments);
}

tsri_phrase tsri_phrase_ranks(tsri_ranks ranks)
{
    tsri_phrase phrase = {""};
    add(&phrase, "%s", ranks.count == 1 ? "rank" : "ranks");
    size_t first = 0;
    for (int range = 0; range < MAX_RANGES && first < ranks.count; range++) {
        size_t end = ranks.items ? first + 1 : ranks.count;
        while (end < ranks.count && ranks.items[end] == ranks.items[end - 1] + 1)
            end++;
        add(&phrase, "%s %d", range ? "," : "", tsri_ranks_at(ranks, first));
        if (end - first > 1)
            add(&phrase, "%s%d", end - first > 2 ? "-" : ", ", tsri_ranks_at(ranks, end - 1));
        first = end;
    }
    if (first < ranks.count)
        add(&phrase, " and %zu more", ranks.count - first);
    return phrase;
}

tsri_payload tsri_entry_payload(const tsri_trace_entry *entry)
{
    switch (entry->op) {
    case TSRI_TRACE_AGREE:
    case TSRI_TRACE_BARRIER:
    case TSRI_TRACE_COALESCED:
        return (tsri_payload){-1, TSR_DTYPE_NONE};
    case TSRI_TRACE_ALL_TO_ALL:
        return (tsri_payload){-1, entry->input_dtype};
    case TSRI_TRACE_ALL_GATHER:
    case TSRI_TRACE_BROADCAST:
    case TSRI_TRACE_GATHER:
        return (tsri_payload){entry->output_count, entry->output_dtype};
    default:
        return (tsri_payload){entry->input_count, entry->input_dtype};
    }
}

tsri_phrase tsri_phrase_operation(const tsri_trace_entry *entry)
{
    tsri_phrase phrase = {""};
    if (entry->peer >= 0)
        add(&phrase, "%s #%" PRId64 " %s rank %d",
            entry->op == TSRI_TRACE_SEND ? "send" : "receive", entry->pair_seq_id,
            entry->op == TSRI_TRACE_SEND ? "to" : "from", entry->peer);
    else if (entry->is_p2p)
        add(&phrase, "an exchange");
    else
        add(&phrase, "%s #%" PRId64 " of %s",
            entry->op == TSRI_TRACE_COALESCED ? "batch" : tsri_trace_op_name(entry->op),
            entry->collective_seq_id, tsri_phrase_ranks(tsri_group_ranks(entry->group)).text);

    tsri_phrase details = {""};
    tsri_payload payload = tsri_entry_payload(entry);
    if (payload.dtype && payload.count >= 0)
        add(&details, "%" PRId64 " ", payload.count);
    if (payload.dtype)
        add(&details, "%s%s", tsr_dtype_name(payload.dtype), entry->plan_hash ? ", " : "");
    if (entry->plan_hash && entry->step != TSRI_NO_STEP)
        add(&details, "step %d of ", entry->step);
    if (entry->plan_hash)
        add(&details, "plan %016" PRIx64, entry->plan_hash);
    if (details.text[0])
        add(&phrase, " (%s)", details.text);
    return phrase;
}
