/* Collects findings, and merges those that say the same of different ranks. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "trace/merged.h"

void *tsri_trace_array(tsri_arena *arena, size_t count, size_t size)
{
    void *items = tsri_arena_alloc(arena, count * size);
    return items ? memset(items, 0, count * size) : NULL;
}

static int compare_ranks(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

tsri_ranks tsri_ranks_sorted_copy(tsri_arena *arena, size_t count, const int *ranks)
{
    int *copy = tsri_trace_array(arena, count, sizeof *copy);
    if (!copy)
        return (tsri_ranks){0};
    memcpy(copy, ranks, count * sizeof *copy);
    qsort(copy, count, sizeof *copy, compare_ranks);
    return (tsri_ranks){count, copy};
}

tsri_finding *tsri_add_finding(tsr_trace *trace, tsri_finding_kind kind, bool is_cause, int rank,
                               const char *format, ...)
{
    char predicate[TSRI_PREDICATE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(predicate, sizeof predicate, format, arguments);
    va_end(arguments);

    size_t bytes = strlen(predicate) + 1;
    char *copy = tsri_arena_alloc(&trace->arena, bytes);
    tsri_finding *findings = copy ? tsri_grow(trace->findings, &trace->finding_capacity,
                                              trace->finding_count + 1, sizeof *findings)
                                  : NULL;
    if (!findings) {
        trace->arena.failed = true;
        return NULL;
    }
    trace->findings = findings;
    findings[trace->finding_count] = (tsri_finding){.kind = kind,
                                                    .is_cause = is_cause,
                                                    .rank = rank,
                                                    .predicate = memcpy(copy, predicate, bytes)};
    return &findings[trace->finding_count++];
}

bool tsri_trace_has_cause(const tsr_trace *trace)
{
    for (size_t i = 0; i < trace->finding_count; i++)
        if (trace->findings[i].is_cause)
            return true;
    return false;
}

static void find_failures(tsr_trace *trace)
{
    for (int rank = 0; rank < trace->size; rank++) {
        const tsri_dump *dump = trace->dumps[rank];
        if (!dump || dump->failure.status == TSR_OK)
            continue;
        bool secondary = tsri_failure_is_secondary(&dump->failure);
        tsri_add_finding(trace, secondary ? TSRI_FOUND_STOPPED : TSRI_FOUND_FAILED, !secondary,
                         rank, "%s \"%s\"%s", secondary ? "got the error" : "failed with",
                         dump->failure.message,
                         dump->failure.recorded < dump->recorded ? " and went on" : "");
    }
}

static int compare_kinds(const tsri_finding *a, const tsri_finding *b)
{
    return a->is_cause != b->is_cause ? b->is_cause - a->is_cause : (int)a->kind - (int)b->kind;
}

static int compare_statements(const tsri_finding *a, const tsri_finding *b)
{
    int order = compare_kinds(a, b);
    return order ? order : strcmp(a->predicate, b->predicate);
}

static int compare_for_merging(const void *a, const void *b)
{
    int order = compare_statements(a, b);
    return order ? order : ((const tsri_finding *)a)->rank - ((const tsri_finding *)b)->rank;
}

static int compare_for_reading(const void *a, const void *b)
{
    int order = compare_kinds(a, b);
    return order ? order : ((const tsri_finding *)a)->rank - ((const tsri_finding *)b)->rank;
}

static void merge(tsr_trace *trace)
{
    tsri_finding *findings = trace->findings;
    int *ranks = tsri_trace_array(&trace->arena, trace->finding_count, sizeof *ranks);
    if (!ranks || !trace->finding_count)
        return;
    qsort(findings, trace->finding_count, sizeof *findings, compare_for_merging);
    size_t kept = 0;
    for (size_t i = 0; i < trace->finding_count; i++) {
        ranks[i] = findings[i].rank;
        if (!kept || compare_statements(&findings[kept - 1], &findings[i])) {
            findings[kept] = findings[i];
            findings[kept++].ranks = (tsri_ranks){0, &ranks[i]};
        }
        findings[kept - 1].ranks.count++;
    }
    trace->finding_count = kept;
    qsort(findings, kept, sizeof *findings, compare_for_reading);
}

tsr_status tsri_trace_analyse(tsr_trace *trace)
{
    find_failures(trace);
    tsri_find_mismatches(trace);
    tsri_find_waits(trace);
    merge(trace);
    return trace->arena.failed ? TSR_ERR_NOMEM : TSR_OK;
}

size_t tsr_trace_finding_count(const tsr_trace *trace)
{
    return trace ? trace->finding_count : 0;
}
