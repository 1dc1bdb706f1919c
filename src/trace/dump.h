/* Writing a recorder to files. docs/debugging.md describes the formats. */
#ifndef TSRI_TRACE_DUMP_H
#define TSRI_TRACE_DUMP_H

#include "trace/recorder.h"

/* Writes DIRECTORY/rank_N.json, and DIRECTORY/torch/rank_N for PyTorch's analyser. Makes the
 * directories, and replaces each file whole or not at all. */
tsr_status tsri_recorder_dump(const tsri_recorder *recorder, const char *directory);

#endif
