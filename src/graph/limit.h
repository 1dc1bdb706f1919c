/* Meeting a memory limit. Bytes are charged rent, and the lowest rent at which a descent ends
 * within the limit is sought. */
#ifndef TSRI_GRAPH_LIMIT_H
#define TSRI_GRAPH_LIMIT_H

#include "graph/descent.h"

/* `quickest` is over the limit. This has a budget of effort of its own. It leaves a rent on kept
 * bytes alone, which bound the peak, for the branch and bound. */
tsr_status tsri_search_meet_limit(tsri_search *s, const tsri_state *quickest);

#endif
