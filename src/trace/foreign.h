/* Recognises the dumps of PyTorch's flight recorder, which users mistake for Tessera's. */
#ifndef TSRI_TRACE_FOREIGN_H
#define TSRI_TRACE_FOREIGN_H

#include <tessera/base.h>

/* Fails, naming the tool that reads it, if the file at `path` is such a dump. Anything else gives
 * TSR_OK, and may change the thread's message. */
tsr_status tsri_refuse_torch_dump(const char *path);

#endif
