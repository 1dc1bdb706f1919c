#include "exec/attach_tuner.h"
#include "support/table.h"

/* A run is two equal stretches of work with a wait between them. Times are by `attach`. */
static const struct tuner_case {
    const char *name;
    bool only_sends;
    int64_t work_ns[2];
    int64_t wait_ns[2];
    bool attaches;
} tuner_cases[] = {
    {"a receiver works less under attach", false, {50, 30}, {0, 900}, true},
    {"a receiver works more under attach", false, {30, 50}, {900, 0}, false},
    {"a sender waits longer than it would have worked", true, {50, 1}, {10, 900}, false},
    {"a sender waits less than it would have worked", true, {50, 1}, {10, 60}, true},
};

static void run_once(tsri_attach_tuner *tuner, const struct tuner_case *c, int64_t began_ns)
{
    tsri_attach_tuner_next(tuner);
    if (!tuner->timed)
        return;
    int64_t work_ns = c->work_ns[tuner->attach];
    int64_t resumed_ns = began_ns + work_ns + c->wait_ns[tuner->attach];
    tsri_attach_tuner_count(tuner, began_ns, began_ns + work_ns, false);
    tsri_attach_tuner_count(tuner, resumed_ns, resumed_ns + work_ns, c->only_sends);
}

/* The time between runs is far longer than any run, and must not count. */
static void check_choice(void **state)
{
    const struct tuner_case *c = *state;
    tsri_attach_tuner tuner = {0};
    for (int64_t run = 0; run < TSRI_TUNER_FIRST_PERIOD; run++) {
        run_once(&tuner, c, (run + 1) * 1000000);
        if (run >= TSRI_TUNER_TRIALS)
            assert_int_equal(tuner.attach, c->attaches);
    }
}

int main(void)
{
    return RUN_TABLE(tuner_cases, check_choice);
}
