/** @file
 * Explains the flight recorder's dumps, which tsr_context_dump_trace() and a failing context write.
 */
#ifndef TESSERA_TRACE_H
#define TESSERA_TRACE_H

#include <tessera/base.h>

TSR_BEGIN_DECLS

/** The dumps of one job, merged and analysed. */
typedef struct tsr_trace tsr_trace;

/** Reads every rank_N.json in a directory. A dump that is missing or damaged is a finding.
 * @retval TSR_ERR_INVALID No dump there could be read. */
TSR_API tsr_status tsr_trace_load(const char *directory, tsr_trace **out);

TSR_API void tsr_trace_destroy(tsr_trace *trace);

/** 0 if every rank left a dump, and they show no failure and match. */
TSR_API size_t tsr_trace_finding_count(const tsr_trace *trace);

/** The findings, causes first, for people. Release with tsr_text_free(). */
TSR_API tsr_status tsr_trace_to_text(const tsr_trace *trace, char **out);

/** The same as one line of JSON. Release with tsr_text_free(). */
TSR_API tsr_status tsr_trace_to_json(const tsr_trace *trace, char **out);

/** Writes a timeline in Chrome's trace event format, which Perfetto opens. */
TSR_API tsr_status tsr_trace_write_timeline(const tsr_trace *trace, const char *path);

TSR_END_DECLS

#endif
