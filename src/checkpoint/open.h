/* Finding the files of the checkpoint in a folder. */
#ifndef TSRI_CHECKPOINT_OPEN_H
#define TSRI_CHECKPOINT_OPEN_H

#include "base/text.h"

/* Appends to a list the files that the folder's single file or index stands on, those two included.
 * It fails if there may be more than it could find.
 *
 * An index is hidden by a single file. It is left out only if Tessera wrote that file, and so left
 * no index of use, and `with_hidden` is false. */
tsr_status tsri_checkpoint_files(int directory, const char *folder, bool with_hidden,
                                 tsri_text *names);

#endif
